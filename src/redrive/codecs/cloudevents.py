"""CloudEvents 1.0, in binary mode (attributes in headers) or structured mode (a JSON envelope)."""

import base64
import os
import re
import typing
from codecs import BOM_UTF8
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from redrive.codecs.annotations import allows_none, alternatives, resolve, sole_type
from redrive.codecs.base import Codec, Decoder
from redrive.codecs.described import BodyDescription, describe_body
from redrive.codecs.json import BINARY_TYPES, Json, describe_json_error
from redrive.codecs.validation import describe_error
from redrive.errors import BadMessage
from redrive.message import HeaderPairs

T = TypeVar("T")
_Text = Annotated[str, msgspec.Meta(min_length=1)]

_REQUIRED = ("specversion", "id", "source", "type")
_STANDARD = (*_REQUIRED, "time", "subject", "datacontenttype", "dataschema")
# The header prefixes of the Kafka binding, of the RabbitMQ and HTTP bindings, and the two of the AMQP binding.
_PREFIXES = ("ce_", "ce-", "cloudEvents_", "cloudEvents:")
_EPOCH = datetime.fromtimestamp(0, UTC)
_JSON_TYPE = re.compile(r"[^;]*[/+]json\s*(;|$)", re.IGNORECASE)
_EXTENSION_NAME = re.compile(r"[a-z0-9]+")
_JSON = Json()
_decode_text = _JSON.decoder(str)
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class NotACloudEvent(BadMessage):
    """The message has neither a CloudEvents content type nor the four required headers."""


def _split_annotation(kind: Any) -> tuple[list[Any], Any]:
    """Returns the `CloudEvent` types that an annotation allows, and the type of the data."""
    kind = resolve(kind)
    events = [one for one in alternatives(kind) if (typing.get_origin(one) or one) is CloudEvent]
    return events, next(iter(typing.get_args(events[0])), Any) if events else kind


def _new_id() -> str:
    return os.urandom(16).hex()


class CloudEvent(msgspec.Struct, Generic[T], kw_only=True, frozen=True):
    """An event's attributes and its data. Annotate a handler's parameter as `CloudEvent[Order]` to get both."""

    type: _Text
    source: _Text
    data: T
    id: _Text = msgspec.field(default_factory=_new_id)
    specversion: _Text = "1.0"
    time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    subject: str | None = None
    datacontenttype: str | None = None
    dataschema: str | None = None
    extensions: dict[str, str | int | bool] = {}

    def __repr__(self) -> str:
        # The data and the subject stay out, since a repr ends up in logs and error text.
        return f"<CloudEvent {self.type}>"


class CloudEvents:
    """The CloudEvents codec, which reads both modes and writes binary unless `structured`.

    `data` is the codec of the data within.

    Publish a `CloudEvent`, or give `type` and `source` here and publish bare data.
    """

    def __init__(
        self, data: Codec = _JSON, *, structured: bool = False, type: str | None = None, source: str | None = None
    ) -> None:
        self._data, self._structured, self._type, self._source = data, structured, type, source

    def decoder(self, kind: Any) -> Decoder:
        """Returns the function that decodes a message into a `CloudEvent[...]`, or into its data alone."""
        events, data_kind = _split_annotation(kind)
        optional, may_be_empty = allows_none(data_kind), sole_type(data_kind) in (str, *BINARY_TYPES)
        is_json = isinstance(self._data, Json)
        untyped = sole_type(data_kind) is Any and is_json
        decode_data = self._data.decoder(data_kind)

        def decode(body: bytes, headers: HeaderPairs) -> Any:
            attributes, data, quoted = _read(body, headers)
            event = _checked(attributes)
            value: Any
            if not data and optional:
                value = None
            elif not data and not may_be_empty:
                raise BadMessage("The CloudEvent has no data. To handle these, annotate the data as `... | None`.")
            elif untyped and event.datacontenttype and not _JSON_TYPE.match(event.datacontenttype):
                value = _decode_text(data, headers) if event.datacontenttype.lower().startswith("text/") else data
            else:
                try:
                    value = decode_data(data, headers)
                except BadMessage:
                    # The string holds no JSON of that type, but may itself be the value, as a UUID or a date is.
                    if not (quoted and is_json) or (value := _decode_or_none(decode_data, quoted, headers)) is None:
                        raise
            return msgspec.structs.replace(event, data=value) if events else value

        return decode

    @staticmethod
    def attribute(name: str, body: bytes | None, headers: HeaderPairs) -> Any:
        """Returns an event's attribute or extension, or `None` if it lacks it. The data is not decoded."""
        return _read(body or b"", headers)[0].get(name)

    def describe(self, kind: Any) -> BodyDescription:
        """Describes the event's data, which is the body in binary mode."""
        data = describe_body(self._data, _split_annotation(kind)[1])
        note = "It is a CloudEvent, in binary or structured mode. The payload is its data."
        return data._replace(notes=(*data.notes, note))

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Encodes a `CloudEvent`, or bare data as an event with the codec's type and source."""
        event = value if isinstance(value, CloudEvent) else self._event_for(value)
        data, headers = (b"", ()) if event.data is None else self._data.encode(event.data)
        attributes = _attributes_of(event, self._content_type(event.data))
        if self._structured:
            envelope = msgspec.json.encode(attributes | _data_member(event.data, data, attributes))
            return envelope, [*headers, ("content-type", b"application/cloudevents+json; charset=UTF-8")]
        return data, [*headers, *(_header(name, value) for name, value in attributes.items())]

    def _event_for(self, data: Any) -> CloudEvent[Any]:
        if not (self._type and self._source):
            raise TypeError("Publish a CloudEvent(...), or give the codec both type= and source=.")
        return CloudEvent(type=self._type, source=self._source, data=data)

    def _content_type(self, data: Any) -> str | None:
        if data is None:
            return None
        if not isinstance(self._data, Json) or isinstance(data, BINARY_TYPES):
            return "application/octet-stream"
        return "text/plain; charset=UTF-8" if isinstance(data, str) else "application/json"


def _decode_or_none(decode: Decoder, body: bytes, headers: HeaderPairs) -> Any:
    with suppress(BadMessage):
        return decode(body, headers)


def _read(body: bytes, headers: HeaderPairs) -> tuple[dict[str, Any], bytes, bytes | None]:
    """The attributes, unchecked; the data's bytes; and, if the data is a string in an envelope, that JSON string."""
    found = {name: value for name, value in headers if value is not None}
    if found.get("content-type", b"").lower().startswith(b"application/cloudevents"):
        return _read_envelope(body.removeprefix(BOM_UTF8))
    for prefix in _PREFIXES:
        if f"{prefix}specversion" in found:
            break
    else:
        prefix = _PREFIXES[0]
    if missing := [prefix + name for name in _REQUIRED if prefix + name not in found]:
        raise NotACloudEvent(f"The message is not a CloudEvent: it has no header {', '.join(missing)}.")
    raw = {name.removeprefix(prefix): value for name, value in found.items() if name.startswith(prefix)}
    if prefix.startswith("cloudEvents") and re.fullmatch(rb"\d{1,14}", raw.get("time", b"")):
        # An AMQP timestamp counts milliseconds.
        raw["time"] = (_EPOCH + timedelta(milliseconds=int(raw["time"]))).isoformat().encode()
    raw.pop("datacontenttype", None)
    if "content-type" in found:
        raw["datacontenttype"] = found["content-type"]
    try:
        return {name: value.decode() for name, value in raw.items()}, body, None
    except UnicodeDecodeError:
        raise BadMessage("A header of the CloudEvent is not UTF-8.") from None


def _read_envelope(body: bytes) -> tuple[dict[str, Any], bytes, bytes | None]:
    try:
        members = {name: raw for name, raw in _members(body).items() if raw != msgspec.Raw(b"null")}
        data = bytes(members.pop("data", b""))
        if quoted := data if data.startswith(b'"') else None:
            data = msgspec.json.decode(quoted).encode()
        if "data_base64" in members:
            if data:
                raise BadMessage("The CloudEvent has both `data` and `data_base64`.")
            data = msgspec.json.decode(members.pop("data_base64"), type=bytes)
        attributes = {name: msgspec.json.decode(raw) for name, raw in members.items()}
    except msgspec.DecodeError as error:
        raise BadMessage(f"The CloudEvent's envelope is not valid: {describe_json_error(error, body)}") from None
    if missing := [f"`{name}`" for name in _REQUIRED if name not in attributes]:
        raise BadMessage(f"The CloudEvent's envelope has no {', '.join(missing)}.")
    return attributes, data, quoted


def _checked(attributes: dict[str, Any]) -> CloudEvent[Any]:
    standard = {name: attributes.pop(name) for name in _STANDARD if name in attributes}
    try:
        return msgspec.convert({**standard, "data": None, "extensions": attributes}, CloudEvent)
    except msgspec.ValidationError as error:
        raise BadMessage(f"An attribute of the CloudEvent is not valid: {describe_error(error)}") from None


def _attributes_of(event: CloudEvent[Any], content_type: str | None) -> dict[str, Any]:
    attributes = {name: getattr(event, name) for name in _STANDARD}
    if empty := [name for name in _REQUIRED if not attributes[name]]:
        raise ValueError(f"A CloudEvent's {empty[0]} must not be empty.")
    if event.time and event.time.utcoffset() is None:
        raise ValueError("A CloudEvent's time needs a time zone, as in datetime.now(UTC).")
    for name in event.extensions:
        if not _EXTENSION_NAME.fullmatch(name) or name in (*_STANDARD, "data"):
            raise ValueError(f"{name!r} cannot name an extension: use lower-case letters and digits, and a free name.")
    attributes["time"] = msgspec.to_builtins(event.time or datetime.now(UTC))
    attributes["datacontenttype"] = event.datacontenttype or content_type
    return {name: value for name, value in attributes.items() if value is not None} | event.extensions


def _header(name: str, value: str | int | bool) -> tuple[str, bytes]:
    text = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
    return "content-type" if name == "datacontenttype" else f"ce_{name}", text


def _data_member(value: Any, data: bytes, attributes: dict[str, Any]) -> dict[str, Any]:
    if value is None:
        return {}
    if isinstance(value, str) and data == value.encode():
        return {"data": value}
    if _JSON_TYPE.match(attributes["datacontenttype"]):
        # The data is parsed first, since bytes that only claim to be JSON could break the envelope or add members.
        return {"data": msgspec.json.decode(data, type=msgspec.Raw)}
    return {"data_base64": base64.b64encode(data).decode()}
