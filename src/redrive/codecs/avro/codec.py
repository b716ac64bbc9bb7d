"""The codec: framing, and the conversion between Avro's values and the handler's types."""

import datetime
import decimal
import json
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from redrive.codecs.avro.registry import SchemaRegistry
from redrive.codecs.avro.schema import SCHEMA_FAULTS, Schema
from redrive.codecs.base import Decoder
from redrive.codecs.validation import check_decodable, complaint, has_pydantic_model, pydantic_validator
from redrive.errors import BadMessage, ConfigError
from redrive.message import HeaderPairs

# A zero byte, then the schema's id in four bytes.
_FRAME = 5
_NATIVE = (bytes, datetime.datetime, datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


class Avro:
    """`schema` is JSON text, its parsed form, or the `Path` of an .avsc file.

    With a `registry`, bodies carry Confluent's frame. They are read with their writer's schema, and resolved to
    `schema` if there is one. Publishing then needs `schema` and `subject`.
    """

    def __init__(
        self,
        schema: str | Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | None = None,
        *,
        registry: SchemaRegistry | str | None = None,
        subject: str | None = None,
    ) -> None:
        if registry is None and (schema is None or subject):
            raise ConfigError(
                "Avro needs a schema, as in Avro(Path('order.avsc')), or registry=, which subject= needs."
            )
        self._registry = SchemaRegistry(registry) if isinstance(registry, str) else registry
        self._subject = subject
        self._schema: Schema | None
        self._schema, self._text = (None, "") if schema is None else _load(schema)

    def decoder(self, kind: Any) -> Decoder:
        convert = _converter(kind)
        return lambda body, _: convert(self._read(body))

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        if self._schema is None or (self._registry and not self._subject):
            raise ConfigError("To publish through a registry, give Avro a schema and subject=, such as 'orders-value'.")
        body = self._schema.write(msgspec.to_builtins(value, builtin_types=_NATIVE, enc_hook=_dump_model))
        if self._registry and self._subject:
            return self._registry.id_of(self._subject, self._text).to_bytes(_FRAME) + body, ()
        return body, ()

    def _read(self, body: bytes) -> Any:
        if self._registry is None:
            assert self._schema
            return self._schema.read(body)
        if len(body) < _FRAME or body[0] or body[1] >= 0x80:
            raise BadMessage("The body does not start with a zero byte and a schema id. If it is bare, omit registry=.")
        return self._registry.schema(int.from_bytes(body[:_FRAME])).read(body, _FRAME, self._schema)


def _load(given: Any) -> tuple[Schema, str]:
    try:
        given = Path(given).read_bytes() if isinstance(given, os.PathLike) else given
        definition = json.loads(given) if isinstance(given, str | bytes) else given
        return Schema(definition), json.dumps(definition)
    except json.JSONDecodeError as error:
        raise ConfigError(f"The Avro schema is not JSON: {error}. To name a file, pass a pathlib.Path.") from None
    except (OSError, *SCHEMA_FAULTS) as error:
        raise ConfigError(f"The Avro schema cannot be used: {type(error).__name__}: {error}.") from None


def _converter(kind: Any) -> Callable[[Any], Any]:
    if has_pydantic_model(kind):
        return pydantic_validator(kind, "validate_python")
    check_decodable(kind, "Avro")

    def convert(value: Any) -> Any:
        try:
            # Avro has bytes of its own, so a string is never Base64.
            return msgspec.convert(value, kind, builtin_types=(bytes,))
        except msgspec.ValidationError as error:
            raise BadMessage(complaint(error)) from None

    return convert


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"Cannot publish this {type(value).__name__} as Avro: convert it to a dict.")
    return value.model_dump(by_alias=True)
