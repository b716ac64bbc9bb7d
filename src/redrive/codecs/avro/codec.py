"""The codec: framing, and the conversion between Avro's values and the handler's types."""

import datetime
import decimal
import json
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from fastavro.schema import UnknownType

from redrive.codecs.avro.lookups import NotAnswering
from redrive.codecs.avro.registry import Reference, SchemaRegistry
from redrive.codecs.avro.schema import SCHEMA_FAULTS, Schema
from redrive.codecs.base import Decoder
from redrive.codecs.models import dump_python, is_model, replace_dataclasses
from redrive.codecs.validation import converter
from redrive.errors import BadMessage, ConfigError
from redrive.message import HeaderPairs

# Confluent's frame is a zero byte, then the schema's id in four bytes.
_FRAME = 5
# Its newer frame is the byte 1, then the schema's GUID.
_GUID_FRAME = 17
# Confluent's serializers may put either frame in this header, and then leave the body bare.
_SCHEMA_HEADER = "__value_schema_id"
_NATIVE = (bytes, datetime.datetime, datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


class Avro:
    """The Avro codec. `schema` is JSON text, its parsed form, or the `Path` of an .avsc file.

    With a `registry`, bodies carry Confluent's frame. They are read with their writer's schema, and resolved to
    `schema` if there is one. Publishing then needs `schema` and `subject`. If `schema` uses types that other subjects
    define, `references` lists them as the registry does: each has a `name`, a `subject` and a `version`.
    """

    def __init__(
        self,
        schema: str | Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | None = None,
        *,
        registry: SchemaRegistry | str | None = None,
        subject: str | None = None,
        references: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        if registry is None and (schema is None or subject or references):
            raise ConfigError(
                "Avro needs a schema, as in Avro(Path('order.avsc')), or registry=. "
                "Both subject= and references= need a registry."
            )
        self._registry = SchemaRegistry(registry) if isinstance(registry, str) else registry
        self._subject = subject
        try:
            self._references = msgspec.convert(references, tuple[Reference, ...], from_attributes=True)
        except msgspec.ValidationError as error:
            raise ConfigError(f"Each of references= needs a name, a subject and a version: {error}.") from None
        self._text = "" if schema is None else _load(schema)
        # A schema with references cannot be parsed until the registry has given them.
        self._schema = _parse(self._text) if self._text and not references else None

    def decoder(self, kind: Any) -> Decoder:
        """Returns the function that decodes a body into the annotated type."""
        convert = converter(kind, "Avro")
        return lambda body, headers: convert(self._read(body, headers))

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Encodes a value with the codec's schema, behind Confluent's frame if there is a registry."""
        if (self._registry and not self._subject) or (schema := self._own_schema()) is None:
            raise ConfigError("To publish through a registry, give Avro a schema and subject=, such as 'orders-value'.")
        plain = dump_python(value) if is_model(value) else replace_dataclasses(value, dump_python)
        plain = msgspec.to_builtins(plain, builtin_types=_NATIVE, enc_hook=_dump_model)
        if self._registry and self._subject:
            body = schema.write_framed(plain)
            return self._registry.id_of(self._subject, self._text, self._references).to_bytes(_FRAME) + body, ()
        return schema.write(plain), ()

    def _own_schema(self) -> Schema | None:
        if self._schema is None and self._text and self._registry:
            self._schema = _parse(self._text, self._registry.definitions(self._references))
        return self._schema

    def _read(self, body: bytes, headers: HeaderPairs) -> Any:
        if self._registry is None:
            assert self._schema
            return self._schema.read(body)
        in_header = None
        for name, value in headers:
            if name == _SCHEMA_HEADER:
                in_header = value
        schema_id, length = _read_frame(in_header or body, f"The header {_SCHEMA_HEADER}" if in_header else "The body")
        try:
            reader = self._own_schema()
        except ConfigError as error:
            # The message is not at fault, so it waits until someone registers the missing subject.
            raise NotAnswering(str(error), retry_after=1) from None
        return self._registry.schema(schema_id).read_framed(body, 0 if in_header else length, reader)


def _read_frame(framed: bytes, where: str) -> tuple[int | uuid.UUID, int]:
    """The schema's id or GUID, and the frame's length."""
    if len(framed) >= _FRAME and framed[0] == 0 and framed[1] < 0x80:
        return int.from_bytes(framed[:_FRAME]), _FRAME
    if len(framed) >= _GUID_FRAME and framed[0] == 1:
        return uuid.UUID(bytes=framed[1:_GUID_FRAME]), _GUID_FRAME
    raise BadMessage(f"{where} does not start with a zero byte and a schema id. If bodies are bare, omit registry=.")


def _load(given: Any) -> str:
    """The schema as JSON text."""
    try:
        given = Path(given).read_bytes() if isinstance(given, os.PathLike) else given
        return json.dumps(json.loads(given) if isinstance(given, str | bytes) else given)
    except json.JSONDecodeError as error:
        raise ConfigError(f"The Avro schema is not JSON: {error}. To name a file, pass a pathlib.Path.") from None
    except (OSError, *SCHEMA_FAULTS) as error:
        raise ConfigError(f"The Avro schema cannot be used: {type(error).__name__}: {error}.") from None


def _parse(text: str, references: Sequence[str] = ()) -> Schema:
    try:
        return Schema(text, references)
    except SCHEMA_FAULTS as error:
        advice = (
            " If another subject defines that type, list it in references=." if isinstance(error, UnknownType) else ""
        )
        raise ConfigError(f"The Avro schema cannot be used: {type(error).__name__}: {error}.{advice}") from None


def _dump_model(value: Any) -> Any:
    if not is_model(value):
        raise TypeError(f"Cannot publish this {type(value).__name__} as Avro: convert it to a plain value.")
    return dump_python(value)
