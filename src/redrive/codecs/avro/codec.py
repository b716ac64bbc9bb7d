"""The codec: framing, and the conversion between Avro's values and the handler's types."""

import datetime
import decimal
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from fastavro.schema import UnknownType

from redrive.codecs.avro.schema import SCHEMA_FAULTS, Schema
from redrive.codecs.base import Decoder
from redrive.codecs.described import FRAMED, BodyDescription
from redrive.codecs.models import dump_python, is_model, replace_dataclasses
from redrive.codecs.registry.client import SchemaFormat, SchemaRegistry, UnusableSchema
from redrive.codecs.registry.frames import read_frame
from redrive.codecs.registry.schemas import CodecSchema, SchemaSource
from redrive.codecs.validation import converter
from redrive.message import HeaderPairs

_NATIVE = (bytes, datetime.datetime, datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


class Avro:
    """The Avro codec. `schema` is JSON text, its parsed form, or the `Path` of an .avsc file.

    With a `registry`, bodies carry Confluent's frame. They are read with their writer's schema, and resolved to
    `schema` if there is one. Publishing then needs `schema` and `subject`. If `schema` uses types that other subjects
    define, `references` lists them as the registry does: each has a `name`, a `subject` and a `version`.
    """

    def __init__(
        self,
        schema: SchemaSource | None = None,
        *,
        registry: SchemaRegistry | str | None = None,
        subject: str | None = None,
        references: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self._schema = CodecSchema(_FORMAT, schema, registry, subject, references)

    def decoder(self, kind: Any) -> Decoder:
        """Returns the function that decodes a body into the annotated type."""
        convert = converter(kind, "Avro")
        return lambda body, headers: convert(self._read(body, headers))

    def describe(self, kind: Any) -> BodyDescription:
        """Describes bodies by the codec's own schema, if it has one."""
        notes = (FRAMED,) if self._schema.registry else ()
        return BodyDescription("application/avro", self._schema.as_given(), "avro", notes)

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Encodes a value with the codec's schema, behind Confluent's frame if there is a registry."""
        schema = self._schema.for_writing()
        plain = dump_python(value) if is_model(value) else replace_dataclasses(value, dump_python)
        plain = msgspec.to_builtins(plain, builtin_types=_NATIVE, enc_hook=_dump_model)
        body = schema.write_framed(plain) if self._schema.registry else schema.write(plain)
        return self._schema.frame() + body, ()

    def _read(self, body: bytes, headers: HeaderPairs) -> Any:
        own = self._schema.for_reading()
        if registry := self._schema.registry:
            schema_id, body, _ = read_frame(body, headers)
            return registry.schema(schema_id, _FORMAT).read_framed(body, own)
        assert own
        return own.read(body)


def _parse(text: str, definitions: Mapping[str, str]) -> Schema:
    try:
        return Schema(text, list(definitions.values()))
    except SCHEMA_FAULTS as error:
        advice = (
            " If another subject defines that type, list it in references=." if isinstance(error, UnknownType) else ""
        )
        raise UnusableSchema(f"{type(error).__name__}: {error}.{advice}") from None


_FORMAT = SchemaFormat("Avro", "AVRO", _parse)


def _dump_model(value: Any) -> Any:
    if not is_model(value):
        raise TypeError(f"Cannot publish this {type(value).__name__} as Avro: convert it to a plain value.")
    return dump_python(value)
