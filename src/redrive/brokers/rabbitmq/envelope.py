"""A record's key, headers and body, to and from AMQP."""

import hashlib
from itertools import pairwise

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.properties import (
    EXPIRATION,
    MESSAGE_ID,
    USER_ID,
    Table,
    field_bytes,
    read_properties,
    read_table,
    to_field,
)
from redrive.brokers.records import Record
from redrive.message import HeaderPairs
from redrive.values import refuse_newer

_OUR_PREFIX = b"redrive-"
KEY = b"redrive-key"
EXACT = b"redrive-exact"
FAILURE = b"redrive-failure"
# Present on a replayed dead letter. Its value is the version of this mark: "1".
REPLAYED = b"redrive-replayed"
# On a retry: the epoch time, in milliseconds, before which it must not run.
DUE = b"redrive-due"
# Tells a returned message from others, where its publisher chose the message id and so that may not.
TOKEN = b"redrive-token"
# Before the name of a field that would act again on a copy, or that failure metadata would overwrite.
ORIGINAL_PREFIX = b"redrive-original-"
# The properties that would act again on a copy, and the headers that carry them there.
MOVED_PROPERTIES = {USER_ID: ORIGINAL_PREFIX + b"user-id", EXPIRATION: ORIGINAL_PREFIX + b"expiration"}

DEATHS = b"x-death"
STREAM_OFFSET = b"x-stream-offset"
PER_DELIVERY = frozenset({b"x-delivery-count", b"x-acquired-count", STREAM_OFFSET, DUE})
ROUTING = frozenset({b"CC", b"BCC"})
FAILURE_METADATA = frozenset(
    {b"x-exception-message", b"x-exception-stacktrace", b"x-original-exchange", b"x-original-routingKey", DEATHS}
    | {b"x-%s-death-%s" % (end, what) for end in (b"first", b"last") for what in (b"queue", b"reason", b"exchange")}
)
_RESERVED = PER_DELIVERY | ROUTING | FAILURE_METADATA
_VERSION = 1


class _Exact(Struct, array_like=True):
    """What an AMQP table cannot say. RabbitMQ may also sort one."""

    version: int
    null_body: bool = False
    # Every header in order: just its name where the table has the value.
    headers: list[bytes | tuple[bytes, bytes | None]] = []


def record_table(record: Record) -> Table:
    """The AMQP headers that carry the record's key and headers."""
    table = {} if record.key is None else {KEY: to_field(record.key)}
    if not record.headers and record.body is not None:
        return table
    listed: list[bytes | tuple[bytes, bytes | None]] = []
    # Backwards, so that other clients see the last value of a repeated name.
    for text, value in reversed(record.headers):
        name = bytes_of(text)
        if (
            value is None
            or name in table
            or name in _RESERVED
            or name.startswith(_OUR_PREFIX)
            or not 0 < len(name) < 256
        ):
            listed.append((name, value))
        else:
            table[name] = to_field(value)
            listed.append(name)
    names = [name for name in listed if isinstance(name, bytes)]
    if record.body is None or len(names) < len(listed) or any(a < b for a, b in pairwise(names)):
        table[EXACT] = to_field(msgspec.msgpack.encode(_Exact(_VERSION, record.body is None, listed[::-1])))
    return dict(sorted(table.items()))


def unwrap(
    table: Table, content_type: bytes | None, body: bytes, *, failed: bool
) -> tuple[bytes | None, bytes | None, HeaderPairs]:
    """The key, body and headers as first published. `failed` says that failure metadata is not the publisher's."""
    key = None
    values: dict[bytes, bytes | None] = {}
    for name, field in table.items():
        if name == KEY:
            key = field_bytes(field)
        elif name.startswith(_OUR_PREFIX):
            if name.startswith(ORIGINAL_PREFIX) and (original := name.removeprefix(ORIGINAL_PREFIX)) in _RESERVED:
                values[original] = field_bytes(field)
        elif name not in PER_DELIVERY and not (failed and name in FAILURE_METADATA):
            values[name] = field_bytes(field)
    if content_type is not None:
        values.setdefault(b"content-type", content_type)
    if EXACT not in table:
        return key, body, [(text_of(name), value) for name, value in values.items()] if values else ()
    exact = _read_exact(table[EXACT])
    pairs = [(item, values.pop(item, None)) if isinstance(item, bytes) else item for item in exact.headers]
    headers = [(text_of(name), value) for name, value in (*pairs, *values.items())]
    return key, None if exact.null_body and not body else body, headers


def _read_exact(field: bytes) -> _Exact:
    try:
        exact = msgspec.msgpack.decode(field[5:], type=_Exact)
    except (msgspec.DecodeError, RecursionError):
        return _Exact(_VERSION)
    refuse_newer(exact.version, _VERSION, "A message's redrive-exact header")
    return exact


def stream_offset(table: Table) -> int:
    """The offset of a message that was read from a stream."""
    return int.from_bytes(table[STREAM_OFFSET][1:])


def fingerprint(content: Content) -> bytes:
    """A digest that is the same on every delivery from one queue. Journals and the ids of letters depend on it."""
    _, header, body = content
    digest = hashlib.blake2b(body, digest_size=8)
    digest.update(read_properties(header).get(MESSAGE_ID, b""))
    for name, field in sorted(read_table(header)[0].items()):
        if name not in PER_DELIVERY:
            digest.update(name + field)
    return digest.digest()


def text_of(name: bytes) -> str:
    """A name or a short string as text. `bytes_of` gives the same bytes back, even if they are not UTF-8."""
    return name.decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    """The reverse of `text_of`."""
    return text.encode(errors="surrogateescape")
