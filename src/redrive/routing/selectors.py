"""The places from which a dispatcher can read a message's type."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import msgspec

from redrive.binding import body_reader, message_reader
from redrive.brokers.records import Delivery
from redrive.codecs import CloudEvents, Codec
from redrive.codecs.annotations import alternatives
from redrive.errors import BadMessage, ConfigError
from redrive.injection.signatures import name_of_handler
from redrive.message import Headers, Message

MessageType = str | int
TypeReader = Callable[[Delivery], MessageType]
# "typ" is this similar to "type", and "event_time" is less similar to "event_type".
_NEARLY_THE_SAME = 0.85
# Each word is matched with a dot before it.
_WILDCARDS = {"*": r"\.[^.]*", "#": r"(?:\.[^.]*)*"}


@dataclass(frozen=True, slots=True)
class Field:
    """Dispatches by a top-level field of the body, which holds a string or an integer.

    With the `CloudEvents` codec it is an attribute of the event, in either mode.
    """

    name: str

    def __post_init__(self) -> None:
        _check_name(self.name, "Field")


@dataclass(frozen=True, slots=True)
class Header:
    """Dispatches by the text of a header."""

    name: str

    def __post_init__(self) -> None:
        _check_name(self.name, "Header")


@dataclass(frozen=True, slots=True)
class RoutingKey:
    """Dispatches by the routing key of a RabbitMQ message. A type may have the wildcards of a topic binding."""


@dataclass(frozen=True, slots=True)
class _EventAttribute:
    """What a `Field` means for a CloudEvent, whose attributes may be in its body or in its headers."""

    name: str


Selector = Field | Header | RoutingKey | Callable[[Message], object]


def for_codec(by: Selector, codec: Codec) -> Selector | _EventAttribute:
    """Returns the selector as it applies to this codec's messages."""
    return _EventAttribute(by.name) if isinstance(by, Field) and isinstance(codec, CloudEvents) else by


def describe(by: Selector | _EventAttribute) -> str:
    """Names the place of the type, as in "the field 'type'"."""
    if isinstance(by, _EventAttribute):
        return f"the CloudEvent's attribute {by.name!r}"
    if isinstance(by, Field | Header):
        return f"the {type(by).__name__.lower()} {by.name!r}"
    return "the routing key" if isinstance(by, RoutingKey) else f"the result of {name_of_handler(by)}"


def as_type(value: object) -> MessageType | None:
    """Returns a value in the form in which types are compared, or `None` if it cannot be a type."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int) and not isinstance(value, bool) else None


def wildcard_matcher(binding: MessageType) -> Callable[[MessageType], object] | None:
    """Returns the test of a routing key against a topic binding, or `None` if the binding has no wildcard."""
    words = str(binding).split(".")
    if not _WILDCARDS.keys() & words:
        return None
    pattern = re.compile("".join(_WILDCARDS.get(word, re.escape(f".{word}")) for word in words))
    return lambda routing_key: pattern.fullmatch(f".{routing_key}" if routing_key else "")


def type_reader(by: Selector | _EventAttribute, source: str, codec: Codec) -> TypeReader:
    """Returns the function that gives a delivery's type. It raises `BadMessage` for a delivery that has none."""
    if isinstance(by, Field):
        return _field_reader(by, codec)
    read_message = message_reader(source)

    def read(delivery: Delivery) -> MessageType:
        value: object
        if isinstance(by, Header):
            value = Headers(delivery.headers).get(by.name)
        elif isinstance(by, _EventAttribute):
            value = CloudEvents.attribute(by.name, delivery.body, delivery.headers)
        elif isinstance(by, RoutingKey):
            value = read_message(delivery).routing_key
        else:
            value = by(read_message(delivery))
        if (found := as_type(value)) is None:
            fault = "is missing" if value is None else f"is a {type(value).__name__}, and not a string or an integer"
            raise BadMessage(f"The message has no type to dispatch by: {describe(by)} {fault}.")
        return found

    return read


def refuse_misspelt(field: Field, body_types: Iterable[Any]) -> None:
    """Raises `ConfigError` if no handler's body declares the field, and one declares a field of nearly that name.

    A body need not declare its type field, so its mere absence proves nothing.
    """
    declared = {name for body_type in body_types for kind in alternatives(body_type) for name in _field_names(kind)}
    if field.name in declared:
        return
    for name in sorted(declared):
        one, other = (text.replace("_", "").casefold() for text in (name, field.name))
        if sorted(one) == sorted(other) or difflib.SequenceMatcher(None, one, other).ratio() >= _NEARLY_THE_SAME:
            raise ConfigError(
                f"The dispatcher reads the field {field.name!r}, but its handlers' bodies declare only {name!r}. "
                f"Write Field({name!r}), or add {field.name!r} to one of the bodies if it is the right name."
            )


def _field_names(kind: Any) -> list[str]:
    """The names that a model's fields have in a body."""
    if fields := getattr(kind, "model_fields", None):
        return [field.alias or name for name, field in fields.items()]
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return [*kind.__struct_encode_fields__, *filter(None, [kind.__struct_config__.tag_field])]
    return list(getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__annotations__", ()))


def _field_reader(field: Field, codec: Codec) -> TypeReader:
    # Decoding into a struct of that one field passes over the rest of the body without building it.
    only_type = msgspec.defstruct("Body", [("type", str | int | None, None)], rename={"type": field.name}, gc=False)
    try:
        decode = body_reader(only_type | None, codec)
    except ConfigError:
        raise ConfigError(
            f"The codec {type(codec).__name__} cannot read one field of a body whose type is not yet known. "
            "Dispatch by Header(name), or by a function of the Message."
        ) from None

    def read(delivery: Delivery) -> MessageType:
        body = decode(delivery)
        if body is None or (found := body.type) is None:
            raise BadMessage(f"The message has no type to dispatch by: {describe(field)} is missing from its body.")
        return found  # type: ignore[no-any-return]

    return read


def _check_name(name: object, selector: str) -> None:
    if not isinstance(name, str) or not name:
        raise ConfigError(f'{selector} takes a name, as in {selector}("type"); got {name!r}.')
