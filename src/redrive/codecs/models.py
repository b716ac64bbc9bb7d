"""Serializes pydantic models, and refuses one that would not read back as the same value.

pydantic masks secrets, writes NaN as null, drops excluded fields and the fields of subclasses, and may write a field
under an alias that it does not read. None of these raises an error by itself.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from redrive.codecs.validation import pydantic_validator
from redrive.errors import BadMessage

# The kinds of pydantic core schema that read back what they write.
_LOSSLESS = {
    *("model", "model-fields", "model-field", "default", "nullable", "definitions", "definition-ref"),
    *("none", "bool", "int", "float", "decimal", "str", "literal", "enum", "uuid"),
    *("date", "time", "datetime", "timedelta", "list", "tuple", "set", "frozenset", "dict"),
}
_LOSSY_OPTIONS = ("serialization", "serialization_exclude", "serialization_exclude_if", "custom_init", "post_init")
_NOT_SCHEMAS = ("default", "metadata", "config", "expected")
_SCALARS = frozenset((str, int, float, bool, type(None)))
_SEQUENCES = frozenset((list, tuple, set, frozenset))


class _Risks(NamedTuple):
    """What could make an instance of one model class read back as something else."""

    always: bool
    # A body that holds one of these may have had NaN written as null.
    null_floats: tuple[bytes, ...]
    # A field that is declared as one of these may hold an instance of a subclass.
    nested: tuple[type, ...]


def is_model(value: Any) -> bool:
    """Whether this is a pydantic model or dataclass. A secret or a URL has a serializer too, but no validator."""
    return hasattr(value, "__pydantic_validator__")


def replace_dataclasses(value: Any, dump: Callable[[Any], Any]) -> Any:
    """Passes each pydantic dataclass in a plain container through `dump`, since msgspec would ignore its settings."""
    if "pydantic.dataclasses" not in sys.modules:  # There can be none, so the walk is spared.
        return value
    return _replace_models(value, dump)


def _replace_models(value: Any, dump: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: it if type(it) in _SCALARS else _replace_models(it, dump) for key, it in value.items()}
    if type(value) in _SEQUENCES:
        return [it if type(it) in _SCALARS else _replace_models(it, dump) for it in value]
    return dump(value) if is_model(value) else value


def dump_json(model: Any) -> bytes:
    """Serializes a pydantic model as JSON, or raises `ValueError` if it would not read back the same."""
    if hasattr(model, "model_dump_json"):
        body: bytes = model.model_dump_json(by_alias=True).encode()
    else:
        body = model.__pydantic_serializer__.to_json(model, by_alias=True)
    if _needs_check(model, body):
        _check(model, _validator(model.__class__, "validate_json"), body)
        try:
            msgspec.json.decode(body, type=msgspec.Raw)
        except msgspec.DecodeError:
            raise _refusal(model, "it holds NaN or an infinity, and JSON has neither") from None
    return body


def dump_python(model: Any) -> Any:
    """Converts a pydantic model to plain values, or raises `ValueError` if it would not read back the same."""
    if hasattr(model, "model_dump"):
        plain = model.model_dump(by_alias=True)
    else:
        plain = model.__pydantic_serializer__.to_python(model, by_alias=True)
    if _needs_check(model, b""):
        _check(model, _validator(model.__class__, "validate_python"), plain)
    return plain


_validator = lru_cache(1024)(pydantic_validator)


def _needs_check(model: Any, json: bytes) -> bool:
    """Whether the model could lose something in writing. Only then is it read back, which costs more than writing."""
    always, null_floats, nested = _risks(model.__class__)
    for spelling in null_floats:
        if json.find(spelling) >= 0:
            return True
    return always or any(map(type.__subclasses__, nested))


@lru_cache(1024)
def _risks(cls: Any) -> _Risks:
    schemas = list(_schemas_in(cls.__pydantic_core_schema__))
    models = [schema["cls"] for schema in schemas if schema["type"] == "model"]
    # The class itself can be in one of its fields only by reference.
    has_references = any(schema["type"] == "definition-ref" for schema in schemas)
    own_dump = getattr(cls, "model_dump_json", None) is not sys.modules["pydantic"].BaseModel.model_dump_json
    return _Risks(
        always=own_dump or any(map(_may_lose, schemas)),
        null_floats=_null_floats(schemas),
        nested=tuple({model for model in models if model is not cls or has_references}),
    )


def _null_floats(schemas: list[dict[str, Any]]) -> tuple[bytes, ...]:
    """How each float field looks when it is null. A float in a list or a dict has no name, so any null may be one."""
    named = []
    for name, field in (pair for it in schemas if it["type"] == "model-fields" for pair in it["fields"].items()):
        inner = field["schema"]
        while inner["type"] in ("default", "nullable"):
            inner = inner["schema"]
        if inner["type"] == "float":
            named.append(msgspec.json.encode(field.get("serialization_alias") or name) + b":null")
    return tuple(named) if len(named) == sum(it["type"] == "float" for it in schemas) else (b"null",)


def _may_lose(schema: dict[str, Any]) -> bool:
    config = schema.get("config", {})
    return (
        schema["type"] not in _LOSSLESS
        or any(schema.get(option) for option in _LOSSY_OPTIONS)
        or schema.get("validation_alias") != schema.get("serialization_alias")
        or config.get("validate_by_alias") is False
        or config.get("extra_fields_behavior") == "allow"
        or any(option.startswith("ser_json_") for option in config)
    )


def _schemas_in(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and isinstance(node.get("type"), str):
        yield node
        node = [part for name, part in node.items() if name not in _NOT_SCHEMAS]
    if isinstance(node, dict | list | tuple):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _schemas_in(part)


def _check(model: Any, read: Callable[[Any], Any], written: Any) -> None:
    try:
        found = read(written)
    except BadMessage as error:
        hint = ", perhaps because JSON has no NaN or infinity" if "float_type" in str(error) else ""
        raise _refusal(model, f"its own class could not read it back ({error}){hint}") from None
    if difference := next(_differences(model, found, "$"), None):
        raise _refusal(model, difference)


def _differences(sent: Any, found: Any, path: str) -> Iterator[str]:
    """Describes how `found` differs from `sent`. It names fields, and never a value or a mapping's key."""
    if sent is found or sent == found:
        return
    if hasattr(sent, "get_secret_value"):
        yield f"the secret at `{path}` would be sent as asterisks"
    elif isinstance(sent, float) and not math.isfinite(sent):
        yield from _non_finite_differences(sent, found, path)
    elif (fields := _fields_of(sent)) is not None:
        yield from _field_differences(sent, fields, found, path)
    elif isinstance(sent, dict) and isinstance(found, dict) and len(sent) == len(found):
        for value, other in zip(sent.values(), found.values(), strict=True):
            yield from _differences(value, other, f"{path}.*")
    elif (
        isinstance(sent, list | tuple | set | frozenset) and isinstance(found, list | tuple) and len(sent) == len(found)
    ):
        for place, (value, other) in enumerate(zip(sent, found, strict=True)):
            yield from _differences(value, other, f"{path}.{place}")
    # An untyped field gives a date or a UUID back as its text, which loses nothing.
    elif sys.modules["pydantic_core"].to_jsonable_python(sent, serialize_unknown=True) != found:
        yield f"`{path}` would read back as another value"


def _non_finite_differences(sent: float, found: Any, path: str) -> Iterator[str]:
    # NaN equals nothing, so the two are compared by their text.
    if str(sent).lower()[:4] != str(found).lower()[:4]:
        yield f"`{path}` is NaN or an infinity, and JSON has neither"


def _field_differences(sent: Any, fields: dict[str, Any], found: Any, path: str) -> Iterator[str]:
    if isinstance(found, dict) and is_model(sent):
        # The field is untyped, so its reader gets a mapping. The model must still be whole in it.
        dump_json(sent)
        return
    found_fields = found if isinstance(found, dict) else _fields_of(found) or {}
    for name, value in fields.items():
        if name in found_fields:
            yield from _differences(value, found_fields[name], f"{path}.{name}")
        else:
            yield f"`{path}.{name}` would be left out, since `{path}` is declared as a class without it"


def _fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_model(value):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    return None


def _refusal(model: Any, reason: str) -> ValueError:
    return ValueError(
        f"Cannot publish this {type(model).__name__}: {reason}. Change the model, or publish a dict that holds "
        "exactly what you mean to send."
    )
