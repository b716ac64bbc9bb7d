"""What codecs share: checking a value against the handler's type, in words that never quote the value."""

import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Literal

import msgspec

from redrive.codecs.annotations import alternatives, resolve
from redrive.codecs.tags import describe_msgspec_tags, describe_pydantic_tags
from redrive.errors import BadMessage, ConfigError

# msgspec's other errors, about enums, tags and unknown fields, quote the value.
_SAFE_TEXT = re.compile(r"Expected `|Object missing required field|JSON is malformed|Input data was truncated")
_PLAIN_TYPES = (dict, list, str, int, float)


def describe_error(error: msgspec.DecodeError, kind: Any = Any) -> str:
    """Describes what is wrong and where, without quoting the value. `kind` is the type that was wanted."""
    text = str(error)
    if error.__cause__ is None and (about_tags := describe_msgspec_tags(text, kind)):
        return about_tags
    if _SAFE_TEXT.match(text) and error.__cause__ is None:
        return text
    location = re.search(r" - at `\$[\w.\[\]]*`$", text)
    fault = "Object contains an unknown field" if text.startswith("Object contains unknown") else "Invalid value"
    return fault + (location[0] if location else "")


def check_decodable(kind: Any, format_name: str) -> None:
    """Raises `ConfigError` for a type that no body can become.

    msgspec would accept it, and then refuse every message.
    """
    try:
        for needed in _needed_classes(msgspec.inspect.type_info(kind), set()):
            if not any(issubclass(plain, needed) for plain in _PLAIN_TYPES):
                raise TypeError(
                    f"it has no form for {needed.__name__}. Use plain types, dataclasses and msgspec structs, "
                    "or make the whole body a pydantic model"
                )
    except (TypeError, NameError) as error:
        raise ConfigError(f"{format_name} cannot be decoded into {kind!r}: {error}.") from None


def _needed_classes(node: object, seen: set[int]) -> Iterator[type]:
    """Yields the custom classes that a body must supply.

    A field with a default is skipped, since it may never be set.
    """
    if isinstance(node, msgspec.inspect.CustomType):
        yield node.cls
    elif isinstance(node, msgspec.inspect.Field):
        yield from _needed_classes(node.type if node.required else None, seen)
    elif isinstance(node, msgspec.inspect.Type | tuple) and id(node) not in seen:
        seen.add(id(node))
        for part in node if isinstance(node, tuple) else msgspec.structs.astuple(node):
            yield from _needed_classes(part, seen)


def has_pydantic_model(kind: Any) -> bool:
    """Whether a resolved annotation holds a pydantic model at any depth."""
    return any(
        hasattr(one, "__pydantic_validator__") or any(map(has_pydantic_model, getattr(one, "__args__", ())))
        for one in alternatives(kind)
    )


def converter(kind: Any, format_name: str) -> Callable[[Any], Any]:
    """A function that turns plain Python values into the annotated type, or raises `BadMessage`."""
    kind = resolve(kind)
    if has_pydantic_model(kind):
        return pydantic_validator(kind, "validate_python")
    check_decodable(kind, format_name)

    def convert(value: Any) -> Any:
        try:
            # Bytes come as bytes, so a string is never Base64.
            return msgspec.convert(value, kind, builtin_types=(bytes,))
        except msgspec.ValidationError as error:
            raise BadMessage(describe_error(error, kind)) from None

    return convert


def pydantic_validator(kind: Any, method: Literal["validate_json", "validate_python"]) -> Callable[..., Any]:
    """Returns a function that validates with pydantic, and raises a `BadMessage` that quotes no value."""
    pydantic = sys.modules["pydantic"]
    adapter = pydantic.TypeAdapter(kind)
    validate, declared = getattr(adapter.validator, method), set(strings_in(adapter.core_schema))

    def describe(fault: Any) -> str:
        what = describe_pydantic_tags(fault, adapter.core_schema) or fault["type"]
        return f"{what} at `{safe_path(fault['loc'], declared)}`"

    def checked(value: Any) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError as error:
            raise BadMessage("; ".join(map(describe, error.errors()[:5]))) from None

    return checked


def safe_path(steps: Iterable[str | int], declared: Container[str]) -> str:
    """Spells a place in a body. A name that the schema does not declare comes from the body, and is left out."""
    return ".".join(["$", *(str(step) if isinstance(step, int) or step in declared else "*" for step in steps)])


def strings_in(schema: object) -> Iterator[str]:
    """Yields every string in a schema, the names of its fields among them."""
    if isinstance(schema, str):
        yield schema
    elif isinstance(schema, dict | list | tuple):
        for part in schema.items() if isinstance(schema, dict) else schema:
            yield from strings_in(part)
