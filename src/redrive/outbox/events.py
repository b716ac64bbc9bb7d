"""An event as it is stored, and as an operator sees it."""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import msgspec
from msgspec import Struct

from redrive.brokers.shared.delays import with_due_time
from redrive.brokers.subscription import Address, checked_destination, name_of
from redrive.codecs import Codec, Json
from redrive.message import HeadersLike
from redrive.publishing import make_record
from redrive.rabbitmq import Exchange, Queue
from redrive.telemetry.tracing import spans_if_wanted
from redrive.values import Duration

# This header is the same on every copy of an event, so that an inbox can recognise a repeat.
ID_HEADER = "outbox-id"

# "behind" waits for an earlier event of its key, which is "deferred", "set_aside" or "discarded".
State = Literal["ready", "deferred", "set_aside", "discarded", "behind"]


# An event's lane and its payload.
Packed = tuple[int | None, str]


class Outgoing(NamedTuple):
    """The arguments of one `add`. `id` is for the `outbox-id` header, and by default is new at each adding.

    With `unroutable_holds_key=False`, the key's later events go on while no queue would receive this one. It is still
    kept, and is sent once there is a queue.
    """

    destination: Address
    value: Any
    key: str | bytes | None = None
    headers: HeadersLike | None = None
    codec: Codec = Json()
    id: str | None = None
    delay: Duration | None = None
    unroutable_holds_key: bool = True


class Payload(Struct, array_like=True, gc=False):
    """An event's destination and message, as they are stored. The stored form relies on the order of the fields."""

    kind: Literal["topic", "queue", "exchange"]
    # The topic's or queue's name, or the fields of the exchange as JSON.
    target: str
    key: bytes | None
    headers: list[tuple[str, bytes | None]]
    body: bytes | None
    unroutable_holds_key: bool = True

    def destination(self) -> Address:
        """Returns the address to publish to."""
        return self.target if self.kind == "topic" else _endpoint(self.kind, self.target)


class Row(Struct, array_like=True, gc=False):
    """A stored event, with its state."""

    id: int | str
    # A hash of the key. `None` for an event with no key, which has no order.
    lane: int | None
    state: State
    tries: int
    created: float
    error: str | None
    payload: str


class Hold(Struct, gc=False):
    """An instruction to stop sending an event, until `due` if that is given."""

    id: int | str
    lane: int | None
    state: State
    tries: int = 0
    due: float | None = None
    error: str | None = None
    # The lane that the event leaves for good, so that what waits behind it can go.
    left_lane: int | None = None


@dataclass(frozen=True, slots=True)
class OutboxEvent:
    """An unsent event, as an operator sees it."""

    id: str
    state: State
    destination: str
    created: float
    tries: int
    error: str | None
    # These stay out of the repr, which ends up in logs.
    key: bytes | None = field(repr=False)
    body: bytes | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class OutboxSnapshot:
    """The counts of an outbox's unsent events at one moment.

    `depth` counts them all, those `deferred` and `set_aside` included. `oldest_age` is in seconds.
    """

    name: str
    depth: int
    oldest_age: float
    deferred: int
    set_aside: int


_encode = msgspec.json.Encoder().encode
unpack = msgspec.json.Decoder(Payload).decode


def pack(event: Outgoing) -> Packed:
    """Encodes an event for storing, with its id in a header."""
    target = _target(cast(Any, checked_destination(event.destination)))
    record = make_record(
        event.destination, event.value, key=event.key, headers=event.headers, codec=event.codec, delay=event.delay
    )
    # The delay counts from now and the trace is the caller's, however much later the relay sends the event.
    record = with_due_time(record, time.time())
    if spans := spans_if_wanted("outbox"):
        record.headers = spans.carrying(record.headers)
    # Headers passed on from another message hold its id, with which an inbox would drop this event as a repeat.
    headers = [header for header in record.headers if header[0] != ID_HEADER]
    headers.append((ID_HEADER, (event.id or os.urandom(16).hex()).encode()))
    payload = Payload(*target, record.key, headers, record.body, event.unroutable_holds_key)
    return _lane_of(record.key), _encode(payload).decode()


def _lane_of(key: bytes | None) -> int | None:
    return None if key is None else int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), signed=True)


def freed_lanes(done: Iterable[Row], holds: Iterable[Hold]) -> set[int]:
    """Returns the lanes whose blocking event is gone once `done` is deleted and `holds` are applied."""
    lanes = [row.lane for row in done if row.state != "ready"] + [hold.left_lane for hold in holds]
    return {lane for lane in lanes if lane is not None}


def to_outbox_event(row: Row) -> OutboxEvent:
    """Converts a stored row to what an operator sees."""
    try:
        payload = unpack(row.payload)
        destination, key, body = name_of(payload.destination()), payload.key, payload.body
    except msgspec.DecodeError:
        destination, key, body = "(unreadable)", None, None
    return OutboxEvent(str(row.id), row.state, destination, row.created, row.tries, row.error, key, body)


@lru_cache(maxsize=1024)
def _target(destination: str | Exchange | Queue) -> tuple[Literal["topic", "queue", "exchange"], str]:
    if isinstance(destination, Exchange):
        return "exchange", _encode({item.name: getattr(destination, item.name) for item in fields(Exchange)}).decode()
    if isinstance(destination, Queue):
        return "queue", destination.name
    return "topic", destination


@lru_cache(maxsize=1024)
def _endpoint(kind: str, target: str) -> Address:
    return Queue(target, declare=False) if kind == "queue" else msgspec.json.decode(target, type=Exchange)
