"""What a codec can say about its bodies, for an AsyncAPI document."""

import sys
from typing import Any, Literal, NamedTuple

import msgspec

from redrive.codecs.validation import has_pydantic_model


class BodyDescription(NamedTuple):
    """The form of the bodies that a codec decodes into one annotation. `None` is what the codec cannot say."""

    content_type: str | None = None
    # It is parsed, and its references lead within itself.
    schema: Any = None
    schema_format: Literal["json", "avro"] = "json"
    # These are sentences about what the schema leaves out.
    notes: tuple[str, ...] = ()


FRAMED = "The body begins with a schema registry's frame."


def describe_body(codec: object, kind: Any) -> BodyDescription:
    """Asks the codec's `describe`, which a codec need not have."""
    if describe := getattr(codec, "describe", None):
        found: BodyDescription = describe(kind)
        return found
    return BodyDescription(notes=(f"The body is decoded by {type(codec).__name__}, which gives no schema.",))


def json_body(kind: Any) -> BodyDescription:
    """Describes JSON of a resolved annotation, through the library that validates it."""
    try:
        if has_pydantic_model(kind):
            return BodyDescription("application/json", sys.modules["pydantic"].TypeAdapter(kind).json_schema())
        return BodyDescription("application/json", msgspec.json.schema(kind))
    except (TypeError, RuntimeError):  # Each library raises one of these for a type that has no JSON Schema.
        return BodyDescription("application/json", notes=("The handler's annotation has no JSON Schema.",))
