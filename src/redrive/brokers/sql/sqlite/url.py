"""Reads a SQLite URL."""

import os
from pathlib import Path
from urllib.parse import unquote

from redrive.errors import ConfigError

_FORMS = "Use sqlite:///redrive.db for a relative path, or sqlite:////var/lib/redrive.db for an absolute one."


def path_in(url: str) -> Path:
    """The file that the URL names."""
    location = url.partition("://")[2].partition("?")[0]
    if not location.startswith("/") or location == "/":
        raise ConfigError(f"The SQLite URL needs three slashes and then a file. {_FORMS}")
    name = unquote(location[1:])
    if name == ":memory:" or "\0" in name:
        raise ConfigError(f"The SQLite broker keeps its messages in a file, and {name!r} names none. {_FORMS}")
    return Path(os.path.expanduser(name))
