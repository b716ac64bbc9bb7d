"""The arguments and results of the frequent operations, which each database carries out in one statement.

Lists travel as one JSON value, and records end to end in one string of bytes, so Python does no work for each row.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from redrive.brokers.records import Tries
from redrive.brokers.sql.format import StoredMessage

# A pending message: its id, slot, lane (the hash of its key, where keys are kept in order) and size.
Pending = tuple[int, int, int | None, int]
# A message of a topic: its id, route and undecoded record.
Row = tuple[int, str | None, bytes]

_decode_pending = msgspec.json.Decoder(list[Pending]).decode
_decode_lanes = msgspec.json.Decoder(dict[int, list[Pending]]).decode
_decode_histories = msgspec.json.Decoder(dict[int, tuple[int, Tries | None]]).decode
_decode_records = msgspec.msgpack.Decoder(list[StoredMessage]).decode


def as_json(value: object) -> str:
    """The value as JSON text."""
    return msgspec.json.encode(value).decode()


class Append(NamedTuple):
    """Records to add to one topic."""

    # It rises by one for each batch of a process, and stays the same when the batch is tried again.
    number: int
    topic: int
    sender: int | None
    route: str | None
    # The start, length, lane and due time of each record in `records`. The time is by this process's clock.
    entries: list[tuple[int, int, int | None, float]]
    records: bytearray


class Holder(NamedTuple):
    """A member of a group, and what it reads."""

    member: int
    queue: int
    topic: int
    keyed: bool


class Search(NamedTuple):
    """Where to look for a member's next messages. A limit of zero leaves that place out."""

    slots: int
    # The last message of the source that was considered.
    cursor: int
    new_limit: int
    lanes: list[int]
    lane_limit: int
    retry_limit: int


class Found(NamedTuple):
    """What a search found, all as of one moment."""

    new: list[Pending]
    # The source's last message.
    end: int
    deferred: dict[int, list[Pending]]
    retries: list[Pending]
    # The seconds until the next retry is due, if there is one.
    due_in: float | None

    @classmethod
    def decode(cls, new: str, end: int, deferred: str, retries: str, due_in: float | None) -> Self:
        """Reads a search statement's result."""
        return cls(_decode_pending(new), end, _decode_lanes(deferred), _decode_pending(retries), due_in)


class Loaded(NamedTuple):
    """The contents of leased messages."""

    ids: list[int]
    records: list[StoredMessage]
    # The unclean ends and tries of the few messages that have a past.
    histories: dict[int, tuple[int, Tries | None]]

    @classmethod
    def decode(cls, ids: str, records: bytes | None, histories: str) -> Self:
        """Reads a load statement's result. MessagePack's array header makes the records one value."""
        found = msgspec.json.decode(ids)
        array = b"\xdd" + len(found).to_bytes(4) + (records or b"")
        return cls(found, _decode_records(array), _decode_histories(histories))


@dataclass(slots=True)
class LotChanges:
    """Records to put in parking lots, and then records to delete from them."""

    # Each record's slot, its start in `data`, and the lengths of its key and of the value that follows it.
    put: list[tuple[int, int, int, int]] = field(default_factory=list)
    deleted: list[tuple[int, int, int, int]] = field(default_factory=list)
    data: bytearray = field(default_factory=bytearray)

    def add(self, slot: int, key: bytes, value: bytes | None) -> None:
        """Adds a record to put, or one to delete if there is no value."""
        (self.deleted if value is None else self.put).append((slot, len(self.data), len(key), len(value or b"")))
        self.data += key
        self.data += value or b""

    def as_arguments(self) -> tuple[str, str, bytearray]:
        """The last three arguments of a save statement."""
        return as_json(self.put), as_json(self.deleted), self.data


@dataclass(slots=True)
class Changes:
    """What a member has done to pending messages since its last write."""

    # It rises by one for each write of a member.
    number: int
    leased: list[int] = field(default_factory=list)
    deferred: list[int] = field(default_factory=list)
    # Each message's id, its tries, and whether it is a suspect.
    annotated: dict[int, tuple[int, Tries, bool]] = field(default_factory=dict)
    settled: list[int] = field(default_factory=list)
    released: list[int] = field(default_factory=list)
    lots: LotChanges = field(default_factory=LotChanges)
