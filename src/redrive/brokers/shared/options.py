"""Reads an adapter's options from its URL's query and from the app."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from redrive.errors import ConfigError

_Options = TypeVar("_Options", bound=msgspec.Struct)


def parse_options(kind: type[_Options], broker: str, query: str, given: Mapping[str, Any]) -> _Options:
    """Checks them against the fields of `kind`. Those `given` win over the query's. `broker` is named in errors."""
    known = kind.__struct_fields__
    values = {}
    for name, value in [*parse_qsl(query, keep_blank_values=True), *given.items()]:
        field = name.strip().lower().replace("-", "_")
        if field not in known:
            raise ConfigError(f"{broker} has no option {name!r}. Its options are {', '.join(known)}.")
        values[field] = _plain(value)
    try:
        return msgspec.convert(values, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(f"An option for {broker} is wrong: {error}. Times are in seconds, sizes in bytes.") from None


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
