"""Reads JSON values into structs as leniently as the platform's other programs do, which send `"false"` for false."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct

from redrive_services.respondent_data.domain.model import NO_UPRN

S = TypeVar("S", bound=Struct)
_Coerce = Callable[[Any], Any]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UPRN = re.compile(r"\+?0*([0-9]{1,13})")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Unreadable(Exception):
    """A value that does not fit its struct. The text names the field, and never its value."""


def read(kind: type[S], value: object) -> S:
    """Converts a JSON value to a struct, or raises `Unreadable`. A null counts as absent."""
    try:
        return msgspec.convert(_coerced(kind, value), kind)
    except msgspec.ValidationError as error:
        raise Unreadable(re.sub(r"(?s)^Invalid enum value .* - at ", "Unknown value - at ", str(error))) from None


def as_uprn(value: object) -> str:
    """Returns a property reference number (UPRN) without leading zeros, or raises `ValueError`."""
    text = str(value) if type(value) is int else value
    if isinstance(text, str) and not text.strip():
        return NO_UPRN
    if not isinstance(text, str) or len(text) > 100 or not (found := _UPRN.fullmatch(text)):
        raise ValueError("a number of up to 13 digits")
    return found[1]


def as_uuid(value: object) -> str:
    """Returns a UUID in lower case, or raises `ValueError`."""
    if not isinstance(value, str) or not _UUID.fullmatch(value.lower()):
        raise ValueError("a UUID")
    return value.lower()


def milliseconds(time: datetime) -> int:
    """Converts a time to epoch milliseconds."""
    return (time - _EPOCH) // _MILLISECOND


def _as_time(value: Any) -> datetime | None:
    if value == "":
        return None
    try:
        if type(value) is int or (isinstance(value, str) and value.isdecimal()):
            return _EPOCH + int(value) * _MILLISECOND
        time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        return _EPOCH + milliseconds(time if time.tzinfo else time.replace(tzinfo=UTC)) * _MILLISECOND
    except (ValueError, TypeError, OverflowError):
        raise ValueError("an ISO 8601 time, or milliseconds since 1970") from None


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _as_boolean(value: object) -> object:
    if isinstance(value, str):
        return {"true": True, "false": False, "": None}.get(value.strip().lower(), value)
    return bool(value) if isinstance(value, int) else value


def _as_integer(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"\s*(-?[0-9]{1,10})?\s*", value):
        return int(value) if value.strip() else None
    return int(value) if isinstance(value, float) else value


_SCALARS: dict[object, _Coerce] = {str: _as_text, bool: _as_boolean, int: _as_integer, datetime: _as_time}


def _coerced(kind: type[Struct], value: object) -> object:
    if not isinstance(value, dict):
        return value
    fields = {}
    for name, plain, coerce in _plan(kind):
        found = value.get(name)
        if found is not None and type(found) is not plain:
            try:
                found = coerce(found)
            except ValueError as error:
                raise Unreadable(f"Expected {error} - at `{name}`") from None
        if found is not None:
            fields[name] = found
    return fields


@cache
def _plan(kind: type[Struct]) -> list[tuple[str, type | None, _Coerce]]:
    """Each field's name in JSON, the type that it takes as it is, and what to do with any other."""
    hints = get_type_hints(kind, include_extras=True)
    return [(field.encode_name, *_coercion_for(hints[field.name])) for field in msgspec.structs.fields(kind)]


def _coercion_for(hint: Any) -> tuple[type | None, _Coerce]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return (None, parts[1]) if callable(parts[1]) else _coercion_for(parts[0])
    if origin in (Union, UnionType):
        return _coercion_for(next(part for part in parts if part is not NoneType))
    if origin is list:
        _, each = _coercion_for(parts[0])
        return None, lambda value: [each(item) for item in value] if isinstance(value, list) else value
    if isinstance(hint, type) and issubclass(hint, Struct):
        return None, lambda value: _coerced(hint, value)
    return (hint if hint in (str, bool, int) else None), _SCALARS.get(hint, lambda value: value)
