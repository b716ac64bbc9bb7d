"""JSON that is checked against a JSON Schema, bare or framed for a Confluent schema registry."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from typing import Any

import jsonschema_rs
import msgspec

from redrive.codecs.annotations import resolve, sole_type
from redrive.codecs.base import Decoder
from redrive.codecs.compression import inflated
from redrive.codecs.described import FRAMED, BodyDescription, json_body
from redrive.codecs.json import Json
from redrive.codecs.registry.client import SchemaFormat, SchemaRegistry, UnusableSchema
from redrive.codecs.registry.frames import read_frame
from redrive.codecs.registry.schemas import CodecSchema, SchemaSource
from redrive.codecs.validation import converter, safe_path, strings_in
from redrive.errors import BadMessage
from redrive.message import HeaderPairs

# The validator recurses in native code, where running out of stack would end the process.
MAX_DEPTH = 100

_JSON = Json()
_parse = _JSON.decoder(Any)
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(rb'"[^"]*"')


class JsonSchema:
    """The JSON Schema codec. `schema` is JSON text, its parsed form, or the `Path` of a file.

    With a `registry`, bodies carry Confluent's frame. They are checked against `schema` if there is one, and otherwise
    against their writer's. Publishing then needs `schema` and `subject`. If `schema` has a `$ref` to another subject,
    `references` lists it as the registry does, with a `name`, a `subject` and a `version`.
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
        """Returns the function that checks a body, and decodes it into the annotated type."""
        kind = resolve(kind)
        # The default codec would take a string's quotes as part of it.
        from_value = converter(kind, "JSON") if kind in (Any, dict) or sole_type(kind) is str else None
        from_text = _JSON.decoder(kind)

        def decode(body: bytes, headers: HeaderPairs) -> Any:
            validator = self._schema.for_reading()
            if registry := self._schema.registry:
                schema_id, body, _ = read_frame(body, headers)
                validator = validator or registry.schema(schema_id, _FORMAT)
            assert validator
            body = inflated(body).removeprefix(BOM_UTF8)
            value = validator.read(body)
            return from_value(value) if from_value else from_text(body, headers)

        return decode

    def describe(self, kind: Any) -> BodyDescription:
        """Describes bodies by the codec's own schema, or else by the annotated type."""
        own = self._schema.as_given()
        body = json_body(resolve(kind)) if own is None else BodyDescription("application/json", own)
        return body._replace(notes=(*body.notes, FRAMED)) if self._schema.registry else body

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Encodes a value, or raises `ValueError` if it does not fit the schema. `bytes` are taken to be JSON."""
        validator = self._schema.for_writing()
        body = msgspec.json.encode(value) if isinstance(value, str) else _JSON.encode(value)[0]
        try:
            validator.read(body)
        except BadMessage as error:
            raise ValueError(f"Cannot publish this {type(value).__name__}. {error}") from None
        return self._schema.frame() + body, ()


class _Validator:
    """A compiled schema, whose errors quote no value."""

    def __init__(self, text: str, definitions: Mapping[str, str]) -> None:
        try:
            schema, referred = json.loads(text), {name: json.loads(other) for name, other in definitions.items()}
            # Confluent's registry takes a schema that names no draft for draft 7.
            names_draft = isinstance(schema, dict) and "$schema" in schema
            compile_schema: Any = jsonschema_rs.validator_for if names_draft else jsonschema_rs.Draft7Validator
            # Without a retriever of ours, the library would fetch any URL or file that a `$ref` names.
            self._compiled = compile_schema(schema, validate_formats=False, retriever=lambda uri: _find(uri, referred))
            self._declared = set(strings_in([schema, referred]))
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            raise UnusableSchema(str(error).partition("\n")[0][:400]) from None

    def read(self, body: bytes) -> Any:
        """Parses a body, and raises `BadMessage` unless it fits the schema."""
        if _is_too_deep(body):
            raise BadMessage(f"The body is nested over {MAX_DEPTH} deep.")
        value = _parse(body, ())
        try:
            self._compiled.validate(value)
        except jsonschema_rs.ValidationError as error:
            rule = f"`{error.kind.name}` fails"
            if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
                rule = f"`{error.kind.property}` is missing"
            # The library gives a key that is all digits as a number, so only the value can tell it from an index.
            place = safe_path(_steps(value, error.instance_path), self._declared)
            raise BadMessage(f"The body does not fit its JSON Schema: {rule} - at `{place}`") from None
        return value


def _steps(value: Any, path: Sequence[Any]) -> list[str | int]:
    steps = []
    for step in path:
        steps.append(step if isinstance(value, list) else str(step))
        value = value[step] if isinstance(value, list) else (value or {}).get(str(step))
    return steps


def _find(uri: str, referred: Mapping[str, Any]) -> Any:
    """Returns the reference that a `$ref` means. A relative one has been resolved against its schema's `$id`."""
    for name in sorted(referred, key=len, reverse=True):
        if uri == name or uri.endswith("/" + name.lstrip("./")):
            return referred[name]
    raise LookupError("a $ref is never fetched. Put its schema in $defs, or list it in references=.")


def _is_too_deep(body: bytes) -> bool:
    """Whether arrays and objects nest over `MAX_DEPTH` deep. Every pass over the body runs in native code."""
    if len(body) <= MAX_DEPTH:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    brackets = _STRING.sub(b"", unescaped.translate(_BRACES_AS_BRACKETS, _NOT_STRUCTURE).replace(b'""', b""))
    for levels_left in range(MAX_DEPTH, -1, -1):
        if b"[" * (levels_left + 1) in brackets:
            return True
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")  # This removes the innermost level.
    return False


_FORMAT = SchemaFormat("JSON", "JSON", _Validator)
