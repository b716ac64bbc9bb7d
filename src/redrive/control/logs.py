"""The two logs through which an app is controlled, and the formats of their entries, which are MessagePack."""

import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from redrive.brokers.port import Entry, Log
from redrive.consumer import Consumer
from redrive.control.protocol import Answer, Request
from redrive.patterns.matching import named
from redrive.values import refuse_newer

_VERSION = 1
HEARTBEAT_INTERVAL = 3.0
_T = TypeVar("_T")


class AppLogs(NamedTuple):
    """An app's control log, which keeps its operators' orders for good, and its log of recent heartbeats."""

    control: Log
    heartbeats: Log

    @classmethod
    def of(cls, app: str, consumers: Sequence[Consumer]) -> "AppLogs":
        """Returns the logs of the app with this name. The middle of their names keeps them apart from its topics."""
        owner, source = f"{app}.redrive", next((each.subscription.name for each in named(consumers)), app)
        return cls(Log(owner, "control", source), Log(owner, "heartbeats", source))


class Order(Struct, frozen=True):
    """An entry of the control log."""

    id: str
    # When it was given, in epoch time.
    at: float
    request: Request

    @property
    def age(self) -> float:
        """The seconds since it was given, as far as the two machines' clocks agree."""
        return max(time.time() - self.at, 0.0)


class Totals(Struct, frozen=True, array_like=True, gc=False):
    """What the charts need of one consumer in one process. Counts are since the process began."""

    succeeded: int
    retries: int
    dead_letters: int
    # The whole group's.
    lag: int | None
    state: str


class Heartbeat(Struct, array_like=True):
    """An entry of the log of heartbeats. Only a process's latest is unpacked, so an hour is quick to read."""

    run: str
    # By the sender's clocks: the epoch time, which may be wrong, and the seconds since it began.
    at: float
    uptime: float
    totals: dict[str, Totals]
    # The process's `Answer`, compressed.
    packed: bytes
    # The id of the order that it answers.
    order: str | None = None
    # Whether the process has stopped cleanly.
    ended: bool = False

    def answer(self) -> Answer:
        """Returns all that the process reported."""
        return msgspec.msgpack.decode(zlib.decompress(self.packed), type=Answer)


def pack(answer: Answer) -> bytes:
    """Returns the answer as `Heartbeat.packed` holds it."""
    return zlib.compress(msgspec.msgpack.encode(answer))


def encode(entry: Order | Heartbeat) -> bytes:
    """Encodes an entry, with the format's version."""
    return msgspec.msgpack.encode((_VERSION, entry))


def decode(entries: Iterable[Entry], kind: type[_T]) -> Iterator[_T]:
    """Decodes entries, and skips whatever another program has published to the log."""
    for _, data in entries:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            version, entry = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
            refuse_newer(version, _VERSION, "An order" if kind is Order else "A heartbeat")
            yield msgspec.msgpack.decode(entry, type=kind)
