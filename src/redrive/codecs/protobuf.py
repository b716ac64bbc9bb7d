"""Protobuf, bare or framed for a Confluent schema registry."""

import base64
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, EncodeError, Message

from redrive.codecs.annotations import alternatives, resolve
from redrive.codecs.base import Decoder
from redrive.codecs.described import FRAMED, BodyDescription
from redrive.codecs.registry.client import SchemaFile, SchemaFormat, SchemaRegistry, as_registry
from redrive.codecs.registry.frames import describe_stray_frame, read_frame, write_frame
from redrive.errors import BadMessage, ConfigError
from redrive.message import HeaderPairs

# A registry has these files built in, so they are not registered as references.
_BUILT_IN = ("google/protobuf/", "google/type/", "confluent/")
# A frame has one byte for the number of indexes, and at most this many for all of them.
_LONGEST_INDEXES = 320


class Protobuf:
    """The Protobuf codec. The handler's annotation is the generated class.

    With a `registry`, bodies carry Confluent's frame, and the annotation may be a union of such classes. Publishing
    then needs `subject`.
    """

    def __init__(self, *, registry: SchemaRegistry | str | None = None, subject: str | None = None) -> None:
        if subject and registry is None:
            raise ConfigError("Protobuf's subject= needs registry=.")
        self._registry = as_registry(registry)
        self._subject = subject

    def decoder(self, kind: Any) -> Decoder:
        """Returns the function that decodes a body into the annotated class. `bytes` and `Any` get it as it is."""
        classes = [one for one in alternatives(resolve(kind)) if one is not types.NoneType]
        if classes in ([bytes], [Any]):
            return lambda body, _: body
        if not all(isinstance(one, type) and issubclass(one, Message) for one in classes):
            raise ConfigError(f"Protobuf cannot be decoded into {kind!r}. Use a class that protoc generated.")
        parsers = {one.DESCRIPTOR.full_name: _parser(one) for one in classes}
        if self._registry:
            return _framed_decoder(self._registry, parsers)
        if len(parsers) != 1:
            raise ConfigError("A bare Protobuf body does not name its type. Annotate one class, or pass registry=.")
        (parse,) = parsers.values()
        return lambda body, _: parse(body)

    def describe(self, kind: Any) -> BodyDescription:
        """Names the annotated message types. A generated class does not hold the text of its .proto file."""
        classes = [one for one in alternatives(resolve(kind)) if isinstance(one, type) and issubclass(one, Message)]
        names = " or ".join(f"`{one.DESCRIPTOR.full_name}`" for one in classes)
        notes = [f"The body is the Protobuf message {names}."] if names else []
        return BodyDescription("application/protobuf", notes=(*notes, FRAMED) if self._registry else tuple(notes))

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Encodes an instance of a generated class, behind Confluent's frame if there is a registry."""
        if not isinstance(value, Message):
            raise TypeError(f"Cannot publish this {type(value).__name__} as Protobuf: use a generated class.")
        try:
            body = value.SerializeToString()
        except EncodeError as error:
            raise ValueError(f"Cannot publish this {type(value).__name__}: {error}") from None
        if self._registry is None:
            return body, ()
        if not self._subject:
            raise ConfigError("To publish through a registry, give Protobuf subject=, such as 'orders-value'.")
        file, indexes = _place_of(value.DESCRIPTOR)
        schema_id = self._registry.id_of(self._subject, _FORMAT.type, file.text, file.imports)
        return write_frame(schema_id) + indexes + body, ()


def _parser(cls: type[Message]) -> Callable[[bytes], Message]:
    """Returns a function that parses a bare body. The library itself refuses one that nests over 100 deep."""
    name, from_bytes = cls.DESCRIPTOR.full_name, cls.FromString
    # The search for missing fields visits the whole message, so it is made only where it can find one.
    has_required = any(field.is_required for field in _fields_in(cls.DESCRIPTOR, set()))

    def parse(body: bytes) -> Message:
        try:
            message = from_bytes(body)
        except DecodeError:
            fault = f"The body is not a Protobuf {name}: it is malformed, cut short or nested over 100 deep."
            raise BadMessage(describe_stray_frame(body, "Protobuf") or fault) from None
        if has_required and not message.IsInitialized():
            raise BadMessage(f"The body lacks a field that {name} requires.")
        return message

    return parse


def _fields_in(message: Any, seen: set[str]) -> Iterator[Any]:
    seen.add(message.full_name)
    for field in message.fields:
        yield field
        if field.message_type and field.message_type.full_name not in seen:
            yield from _fields_in(field.message_type, seen)


def _framed_decoder(registry: SchemaRegistry, parsers: Mapping[str, Callable[[bytes], Message]]) -> Decoder:
    def decode(body: bytes, headers: HeaderPairs) -> Message:
        schema_id, body, in_header = read_frame(body, headers)
        indexes, length = _read_indexes(body if in_header is None else in_header)
        # Almost any body parses as any class, so only the name keeps another type from passing as the handler's.
        name = registry.schema(schema_id, _FORMAT).get(indexes)
        if name is None:
            raise BadMessage(f"The body's frame names a message that its schema, {schema_id}, does not have.")
        if name not in parsers:
            raise BadMessage(f"The body is a {name}, and the handler takes {' or '.join(parsers)}.")
        return parsers[name](body[length:] if in_header is None else body)

    return decode


def _read_indexes(data: bytes) -> tuple[tuple[int, ...], int]:
    """Reads the path to a message in its file, and returns it with its length in bytes.

    The path is a count and then the indexes, all as zigzag varints. A count of zero means the file's first message.
    """
    if data.startswith(b"\0"):
        return (0,), 1
    numbers, number, shift = [], 0, 0
    for length, byte in enumerate(data[:_LONGEST_INDEXES], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append((number >> 1) ^ -(number & 1))
            number = shift = 0
            if len(numbers) == numbers[0] + 1:
                return tuple(numbers[1:]), length
    raise BadMessage("The body's frame lacks the message indexes that follow a Protobuf schema's id.")


def _write_indexes(indexes: tuple[int, ...]) -> bytes:
    written = bytearray()
    for number in (0,) if indexes == (0,) else (len(indexes), *indexes):
        number <<= 1
        while number > 0x7F:
            written.append(number & 0x7F | 0x80)
            number >>= 7
        written.append(number)
    return bytes(written)


@lru_cache(1024)
def _place_of(message: Any) -> tuple[SchemaFile, bytes]:
    """Returns the file that defines a message, and the message's indexes in it."""
    file = _schema_file(message.file)
    indexes = next(path for path, name in _names_in(file.text, {}).items() if name == message.full_name)
    return file, _write_indexes(indexes)


@lru_cache(1024)
def _schema_file(file: Any) -> SchemaFile:
    imports = tuple(_schema_file(other) for other in file.dependencies if not other.name.startswith(_BUILT_IN))
    return SchemaFile(file.name, base64.b64encode(file.serialized_pb).decode(), imports)


def _names_in(text: str, _definitions: Mapping[str, str]) -> dict[tuple[int, ...], str]:
    """Returns the full name of each message in a serialized file, by its indexes."""
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (ValueError, DecodeError):
        # This is the registry's fault and not the message's, so it is an outage.
        raise OSError("it does not give Protobuf schemas with format=serialized") from None
    return dict(_nested_names(file.message_type, (), f"{file.package}." if file.package else ""))


def _nested_names(
    messages: Iterable[DescriptorProto], outer: tuple[int, ...], prefix: str
) -> Iterator[tuple[tuple[int, ...], str]]:
    for index, message in enumerate(messages):
        yield (*outer, index), prefix + message.name
        yield from _nested_names(message.nested_type, (*outer, index), f"{prefix}{message.name}.")


_FORMAT = SchemaFormat("Protobuf", "PROTOBUF", _names_in, query="?format=serialized", needs_references=False)
