"""One parsed schema, and bare bodies read and written with it. No error quotes a value."""

import io
from collections.abc import Sequence
from typing import Any

import fastavro
from fastavro.read import SchemaResolutionError
from fastavro.schema import SchemaParseException, UnknownType
from fastavro.validation import ValidationError

from redrive.codecs.avro.bounds import Bounds
from redrive.errors import BadMessage

# fastavro meets a malformed schema with any of these.
SCHEMA_FAULTS = (SchemaParseException, UnknownType, ValueError, KeyError, TypeError, AttributeError, RecursionError)


class Schema:
    def __init__(self, definition: Any, references: Sequence[Any] = ()) -> None:
        """`references` define the names that it uses, each before its own users."""
        named: dict[str, Any] = {}
        for reference in references:
            fastavro.parse_schema(reference, named)
        # fastavro remembers referenced types only for a record. One with a single field has that field's bytes.
        box = {"type": "record", "name": "redrive_box", "fields": [{"name": "value", "type": definition}]}
        referenced = dict(named)
        self._parsed = fastavro.parse_schema(definition, named)
        self._boxed = fastavro.parse_schema(box, referenced)
        self._bounds = Bounds(self._parsed, named)

    def read(self, body: bytes, start: int = 0, reader: "Schema | None" = None) -> Any:
        """Bytes after the value are ignored, as Java's readers ignore them."""
        self._bounds.check(body, start)
        stream = io.BytesIO(body)
        stream.seek(start)
        try:
            box: Any = fastavro.schemaless_reader(stream, self._boxed, reader._boxed if reader else None)
            return box["value"]
        except SchemaResolutionError:
            raise BadMessage("The body was written with a schema that does not resolve to the codec's.") from None
        except UnicodeDecodeError:
            raise BadMessage("The body is not Avro of its schema: a string is not UTF-8.") from None
        except (ValueError, ArithmeticError):
            raise BadMessage("The body is not Avro of its schema: a date, time, UUID or decimal is invalid.") from None

    def write(self, value: Any) -> bytes:
        stream = io.BytesIO()
        try:
            # The writer alone would let an int overflow, and would not name the field.
            fastavro.validate(value, self._parsed)
            fastavro.schemaless_writer(stream, self._parsed, value)
        except ValidationError as error:
            fields = dict.fromkeys(f"`{fault.field or '$'}`" for fault in error.errors)
            raise ValueError(f"The value does not fit the Avro schema at {', '.join(list(fields)[:5])}.") from None
        except (ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"The value does not fit the Avro schema: {type(error).__name__}.") from None
        return stream.getvalue()
