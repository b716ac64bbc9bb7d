"""One parsed schema, and bare bodies read and written with it. No error quotes a value."""

import io
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import fastavro
from fastavro.read import SchemaResolutionError
from fastavro.schema import SchemaParseException, UnknownType
from fastavro.validation import ValidationError

from redrive.codecs.avro.bounds import Bounds
from redrive.errors import BadMessage

# fastavro may raise any of these for a malformed schema.
SCHEMA_FAULTS = (SchemaParseException, UnknownType, ValueError, KeyError, TypeError, AttributeError, RecursionError)
_BOX = "redrive_box"


class Schema:
    """A parsed Avro schema."""

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        """Parses `text`. `references` define the names that it uses, each before its own users."""
        self._text, self._references = text, references
        self.boxed, named = self._parse()
        value_type = self.boxed["fields"][0]["type"]
        self._is_bytes = (value_type["type"] if isinstance(value_type, dict) else value_type) == "bytes"
        self._bounds = Bounds(value_type, named)

    def read_framed(self, body: bytes, reader: "Schema | None") -> Any:
        """Decodes what follows Confluent's frame.

        There, a value whose whole schema is `bytes` has no length before it.
        """
        if not self._is_bytes:
            return self.read(body, reader)
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, "bytes", body)
        return self.read(stream.getvalue(), reader)

    def write_framed(self, value: Any) -> bytes:
        """Encodes a value to follow Confluent's frame."""
        body = self.write(value)
        return cast(bytes, fastavro.schemaless_reader(io.BytesIO(body), "bytes", None)) if self._is_bytes else body

    def read(self, body: bytes, reader: "Schema | None" = None) -> Any:
        """Decodes a value, and resolves it to `reader` if that is given. Bytes after it are ignored, as in Java."""
        self._bounds.check(body)
        stream = io.BytesIO(body)
        try:
            box: Any = fastavro.schemaless_reader(stream, self.boxed, reader.boxed if reader else None)
            return box["value"]
        except SchemaResolutionError:
            raise BadMessage("The body was written with a schema that does not resolve to the codec's.") from None
        except UnicodeDecodeError:
            raise BadMessage("The body is not Avro of its schema: a string is not UTF-8.") from None
        except (ValueError, ArithmeticError):
            raise BadMessage("The body is not Avro of its schema: a date, time, UUID or decimal is invalid.") from None

    def write(self, value: Any) -> bytes:
        """Encodes a value, or raises `ValueError` if it does not fit the schema."""
        stream, box = io.BytesIO(), {"value": value}
        try:
            # The writer alone would let an int overflow, and would not name the field.
            fastavro.validate(box, self._for_writing)
            # Unless it is strict, the writer drops the fields that the schema lacks.
            fastavro.schemaless_writer(stream, self._for_writing, box, strict_allow_default=True)
        except ValidationError as error:
            fields = dict.fromkeys(f"`{_unboxed(fault.field)}`" for fault in error.errors)
            raise ValueError(f"The value does not fit the Avro schema at {', '.join(list(fields)[:5])}.") from None
        except (ValueError, TypeError, ArithmeticError) as error:
            fault = "it has a field that the schema lacks" if "more fields" in str(error) else type(error).__name__
            raise ValueError(f"The value does not fit the Avro schema: {fault}.") from None
        return stream.getvalue()

    @cached_property
    def _for_writing(self) -> Any:
        """A copy in which a field that may be null may also be left out, though the writer is strict."""
        boxed, named = self._parse()
        for definition in named.values():
            for field in definition.get("fields", ()):
                if "null" in (field["type"] if isinstance(field["type"], list) else [field["type"]]):
                    field.setdefault("default", None)
        return boxed

    def _parse(self) -> tuple[Any, dict[str, Any]]:
        """The schema as the only field of a record, which has that field's bytes, and the types that it names.

        fastavro remembers referenced types only for a record. The registry accepts invalid defaults, so we do too.
        """
        box = {"type": "record", "name": _BOX, "fields": [{"name": "value", "type": json.loads(self._text)}]}
        named: dict[str, Any] = {}
        for definition in (*map(json.loads, self._references), box):
            parsed = fastavro.parse_schema(definition, named, _ignore_default_error=True)
        return parsed, named


def _unboxed(field: str | None) -> str:
    return (field or "").removeprefix(f"{_BOX}.value").lstrip(".") or "$"
