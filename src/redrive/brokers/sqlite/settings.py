"""The URL and the options."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote

import msgspec

from redrive.errors import ConfigError

_FORMS = "Use sqlite:///redrive.db for a relative path, or sqlite:////var/lib/redrive.db for an absolute one."
_YEAR = 365 * 86400.0


class Options(msgspec.Struct, frozen=True):
    # Kept in the file, so that every process prunes alike. `None` leaves it as it is.
    retention: Annotated[float, msgspec.Meta(ge=0, le=100 * _YEAR)] | None = None
    lease: Annotated[float, msgspec.Meta(ge=1, le=_YEAR)] = 10.0
    publish_timeout: Annotated[float, msgspec.Meta(ge=0, le=_YEAR)] = 30.0
    max_message_bytes: Annotated[int, msgspec.Meta(ge=1, le=2**28)] = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Settings:
    path: Path
    options: Options


def parse(url: str, given: Mapping[str, Any]) -> Settings:
    query = parse_qsl(url.partition("?")[2], keep_blank_values=True)
    return Settings(path_in(url), _options({**dict(query), **given}))


def path_in(url: str) -> Path:
    location = url.partition("://")[2].partition("?")[0]
    if not location.startswith("/") or location == "/":
        raise ConfigError(f"The SQLite URL needs three slashes and then a file. {_FORMS}")
    name = unquote(location[1:])
    if name == ":memory:" or "\0" in name:
        raise ConfigError(f"The SQLite broker keeps its messages in a file, and {name!r} names none. {_FORMS}")
    return Path(os.path.expanduser(name))


def _options(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in Options.__struct_fields__:
            raise ConfigError(
                f"The SQLite broker has no option {name!r}. Its options are {', '.join(Options.__struct_fields__)}."
            )
    plain = {name: value.total_seconds() if isinstance(value, timedelta) else value for name, value in given.items()}
    try:
        return msgspec.convert(plain, Options, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"A SQLite broker option is wrong: {error}. Times are in seconds, sizes in bytes.") from None
