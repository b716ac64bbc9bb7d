"""Reads `--store`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from redrive import ConfigError

_FORMS = "sqlite:///PATH (four slashes for an absolute path) or postgresql://HOST/DATABASE"


@dataclass(frozen=True, slots=True)
class SqliteFile:
    path: Path


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    url: str = field(repr=False)


def parse_store(url: str) -> SqliteFile | PostgresUrl:
    scheme, separator, rest = url.strip().partition("://")
    if separator and scheme.lower() in ("postgres", "postgresql"):
        return PostgresUrl(f"postgresql://{rest}")
    if separator and scheme.lower() == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        return SqliteFile(Path(os.path.expanduser(unquote(rest[1:]))).absolute())
    # The URL is not quoted, since it may hold a password.
    raise ConfigError(f"The store must be {_FORMS}.")
