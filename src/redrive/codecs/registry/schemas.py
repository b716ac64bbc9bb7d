"""The schemas of a codec whose schemas are JSON: its own, and those that bodies name."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from redrive.codecs.registry.client import Reference, SchemaFormat, SchemaRegistry, UnusableSchema, as_registry
from redrive.codecs.registry.frames import write_frame
from redrive.codecs.registry.lookups import NotAnswering
from redrive.errors import ConfigError

T = TypeVar("T")
SchemaSource = str | Mapping[str, Any] | Sequence[Any] | os.PathLike[str]


class CodecSchema(Generic[T]):
    """A codec's own schema, with the registry and the subject that it belongs to."""

    def __init__(
        self,
        form: SchemaFormat[T],
        source: SchemaSource | None,
        registry: SchemaRegistry | str | None,
        subject: str | None,
        references: Sequence[Mapping[str, Any]],
    ) -> None:
        if registry is None and (source is None or subject or references):
            raise ConfigError(
                f"The {form.name} codec needs a schema, such as a pathlib.Path, or registry=. "
                "Both subject= and references= need a registry."
            )
        self.registry = as_registry(registry)
        self._form = form
        self._subject = subject
        try:
            self._references = msgspec.convert(references, tuple[Reference, ...], from_attributes=True)
        except msgspec.ValidationError as error:
            raise ConfigError(f"Each of references= needs a name, a subject and a version: {error}.") from None
        self._text = "" if source is None else self._load(source)
        # A schema with references cannot be parsed until the registry has given them.
        self._parsed = self._parse({}) if self._text and not references else None

    def as_given(self) -> Any:
        """Returns the schema as plain values, or `None` if the codec has none. It asks no registry."""
        return json.loads(self._text) if self._text else None

    def for_reading(self) -> T | None:
        """Returns the parsed schema, or `None` if the codec has none."""
        try:
            return self._parsed or self._resolve(reading=True)
        except ConfigError as error:
            # The message is not at fault, so it waits until someone registers the missing subject.
            raise NotAnswering(str(error), retry_after=1) from None

    def for_writing(self) -> T:
        """Returns the parsed schema, or raises `ConfigError` if the codec cannot publish."""
        if (self.registry and not self._subject) or (parsed := self._parsed or self._resolve(reading=False)) is None:
            raise ConfigError(
                f"To publish through a registry, give the {self._form.name} codec a schema and subject=, "
                "such as 'orders-value'."
            )
        return parsed

    def frame(self) -> bytes:
        """Returns what goes before a published body, which is nothing without a registry."""
        if not (self.registry and self._subject):
            return b""
        return write_frame(self.registry.id_of(self._subject, self._form.type, self._text, self._references))

    def _resolve(self, *, reading: bool) -> T | None:
        if self._text and self.registry:
            self._parsed = self._parse(self.registry.definitions(self._references, reading=reading))
        return self._parsed

    def _load(self, source: Any) -> str:
        name = self._form.name
        try:
            source = Path(source).read_bytes() if isinstance(source, os.PathLike) else source
            return json.dumps(json.loads(source) if isinstance(source, str | bytes) else source)
        except json.JSONDecodeError as error:
            raise ConfigError(f"The {name} schema is not JSON: {error}. To name a file, pass a pathlib.Path.") from None
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise ConfigError(f"The {name} schema cannot be used: {type(error).__name__}: {error}.") from None

    def _parse(self, definitions: Mapping[str, str]) -> T:
        try:
            return self._form.parse(self._text, definitions)
        except UnusableSchema as error:
            raise ConfigError(f"The {self._form.name} schema cannot be used: {error}") from None
