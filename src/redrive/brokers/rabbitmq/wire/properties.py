"""AMQP properties and header tables, taken apart only so far that they go back together exactly."""

import struct
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
import pika.data
from pika.exceptions import AMQPError

from redrive.brokers.amqp_properties import FLAGS
from redrive.brokers.rabbitmq.wire.frames import PROPERTIES_AT

# A header's name, and its value as encoded: a type letter, then the data.
Table = dict[bytes, bytes]
# A property's flag, and its value as encoded.
Properties = dict[int, bytes]

CONTENT_TYPE = FLAGS["content_type"]
CONTENT_ENCODING = FLAGS["content_encoding"]
HEADERS = 1 << 13
DELIVERY_MODE = 1 << 12
PRIORITY = FLAGS["priority"]
REPLY_TO = FLAGS["reply_to"]
EXPIRATION = FLAGS["expiration"]
MESSAGE_ID = FLAGS["message_id"]
TIMESTAMP = FLAGS["timestamp"]
USER_ID = FLAGS["user_id"]

PERSISTENT = b"\x02"
TRANSIENT = b"\x01"

_FIXED_PROPERTIES = {DELIVERY_MODE: 1, PRIORITY: 1, TIMESTAMP: 8}
# The other types state their own length.
_FIXED_FIELDS = {
    letter: size for letters, size in ((b"V", 0), (b"tbB", 1), (b"sUu", 2), (b"Iif", 4), (b"D", 5), (b"lLdT", 8))
    for letter in letters
}  # fmt: skip
_length_at = struct.Struct(">I").unpack_from
_sized = struct.Struct(">cI").pack


def read_table(header: bytes) -> tuple[Table, bytes | None]:
    """The headers and the content type in a header frame's payload."""
    flags, at = header[PROPERTIES_AT] << 8, PROPERTIES_AT + 2
    content_type = None
    if flags & CONTENT_TYPE:
        content_type = header[at + 1 : at + 1 + header[at]]
        at += 1 + header[at]
    if flags & CONTENT_ENCODING:
        at += 1 + header[at]
    table = {}
    if flags & HEADERS:
        end = at + 4 + _length_at(header, at)[0]
        at += 4
        while at < end:
            field = at + 1 + header[at]
            name = header[at + 1 : field]
            size = _FIXED_FIELDS.get(header[field])
            at = field + (5 + _length_at(header, field + 1)[0] if size is None else 1 + size)
            table[name] = header[field:at]
    return table, content_type


def read_properties(header: bytes) -> Properties:
    """The properties in a header frame's payload."""
    flags, at = int.from_bytes(header[PROPERTIES_AT : PROPERTIES_AT + 2]), PROPERTIES_AT + 2
    properties = {}
    for flag in _split_flags(flags):
        size = 4 + _length_at(header, at)[0] if flag == HEADERS else _FIXED_PROPERTIES.get(flag) or 1 + header[at]
        properties[flag] = header[at : at + size]
        at += size
    return properties


@cache
def _split_flags(flags: int) -> tuple[int, ...]:
    """The flags that are set, in the order in which their properties are encoded."""
    return tuple(1 << bit for bit in range(15, 1, -1) if flags & 1 << bit)


def write_properties(properties: Properties, table: Table) -> bytes:
    """Sets the headers in `properties` to `table`, and encodes them all."""
    properties[HEADERS] = write_table(table)
    flags = sum(properties)
    return flags.to_bytes(2) + b"".join([properties[flag] for flag in _split_flags(flags)])


def write_table(table: Table) -> bytes:
    """The headers as an AMQP table."""
    fields = b""
    for name, field in table.items():
        fields += len(name).to_bytes() + name + field
    return len(fields).to_bytes(4) + fields


def short(value: bytes) -> bytes:
    """The value as an AMQP short string."""
    return len(value).to_bytes() + value


def to_field(value: bytes) -> bytes:
    """The value as a header field: a string if it is UTF-8, as other clients expect, and otherwise a byte array."""
    try:
        value.decode()
    except UnicodeDecodeError:
        return _sized(b"x", len(value)) + value
    return _sized(b"S", len(value)) + value


def field_value(field: bytes) -> Any:
    """A header field as a Python value. One that nests too deeply comes as its bytes."""
    try:
        return pika.data.decode_value(field, 0)[0]
    except (AMQPError, struct.error, IndexError):
        return field


def field_bytes(field: bytes) -> bytes | None:
    """A string's own bytes, and any other value's text or JSON."""
    if field[0] in b"Sx":
        return field[5:]
    value = field_value(field)
    if value is None or isinstance(value, bytes):
        return value
    text = msgspec.json.encode(value, enc_hook=int)  # pika has its own type for 64-bit numbers.
    return text.strip(b'"') if field[0] == ord("D") or isinstance(value, datetime) else text
