"""The body of a message in a lot's queue, in MessagePack. No I/O."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from redrive.values import refuse_newer

_VERSION = 1
# An entry is kept to about this size, which is far below any max_message_size that is in use.
ENTRY_SIZE = 64 * 2**10
# The most that MessagePack adds to a name and its value.
_FRAMING = 10


class LogEntry(Struct, omit_defaults=True, gc=False):
    """One step in a lot's log. An entry that changes nothing is a marker."""

    version: int
    writer: int = 0
    # It is higher than that of every entry that its writer had seen.
    number: int = 0
    puts: dict[bytes, bytes] = {}
    deletes: list[bytes] = []
    # Set on a request for the lot's keys, and for the values of these.
    wanted: list[bytes] | None = None


class _Versioned(Struct):
    version: int


def encode_entry(writer: int, number: int, puts: dict[bytes, bytes], deletes: list[bytes]) -> bytes:
    """The body of an entry."""
    return msgspec.msgpack.encode(LogEntry(_VERSION, writer, number, puts, deletes))


def encode_request(wanted: Iterable[bytes]) -> bytes:
    """The body of a request to the lot's owner."""
    return msgspec.msgpack.encode(LogEntry(_VERSION, wanted=list(wanted)))


def decode_entry(body: bytes) -> LogEntry | None:
    """Decodes an entry, or returns `None` for whatever another program has published to the queue."""
    try:
        refuse_newer(msgspec.msgpack.decode(body, type=_Versioned).version, _VERSION, "A parking lot")
        return msgspec.msgpack.decode(body, type=LogEntry)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def stored_size(name: bytes, value: bytes) -> int:
    """How much of an entry a put takes."""
    return len(name) + len(value) + _FRAMING


def in_entries(items: Iterable[tuple[bytes, bytes]]) -> Iterator[dict[bytes, bytes]]:
    """Names and values, in groups that each fill one entry."""
    group: dict[bytes, bytes] = {}
    size = 0
    for name, value in items:
        if group and size + stored_size(name, value) > ENTRY_SIZE:
            yield group
            group, size = {}, 0
        group[name] = value
        size += stored_size(name, value)
    if group:
        yield group
