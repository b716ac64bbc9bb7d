"""What the in-memory broker stores."""

import asyncio
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec

from redrive.brokers.records import Failure, FailureRecord, Origin, Record, no_failure
from redrive.brokers.subscription import Address
from redrive.message import NO_PROPERTIES, FrozenProperties, Headers


class Published(msgspec.Struct, frozen=True):
    """A message in a topic. `at` is when it was stored, by the broker's clock, to the millisecond."""

    key: bytes | None
    body: bytes | None
    headers: Headers
    # These are set on the copies at retry, invalid and error destinations.
    failure: Failure | None = None
    origin: Origin | None = None
    replayed: bool = False
    at: float = 0.0
    # The consumer that sent it there.
    sender: str | None = None
    # These are as in `Message`.
    timestamp: float | None = None
    routing_key: str | None = None
    properties: Mapping[str, Any] = NO_PROPERTIES

    @classmethod
    def of(cls, record: Record, destination: Address, timestamp: float) -> "Published":
        """Returns the record as it is stored. The routing key of an `Exchange` counts, unless the record has one."""
        return cls(
            record.key,
            record.body,
            Headers(tuple(record.headers)),
            timestamp=timestamp,
            routing_key=getattr(destination, "routing_key", None) if record.routing_key is None else record.routing_key,
            properties=FrozenProperties(record.properties or {}),
        )

    @property
    def size(self) -> int:
        """The bytes in its key, body and headers."""
        headers = sum(len(name) + len(value or b"") for name, value in self.headers)
        return len(self.key or b"") + len(self.body or b"") + headers

    @property
    def record(self) -> FailureRecord | None:
        """The failure record that it carries, if it is a copy."""
        if not self.origin:
            return None
        return FailureRecord(None, self.failure or no_failure(), self.origin, self.replayed, self.sender or "")

    def json(self) -> Any:
        """Decodes the body as JSON."""
        return msgspec.json.decode(self.body or b"")


class Topic:
    """A topic of the in-memory broker, with its messages in the order of storing and by partition."""

    def __init__(self, name: str, partitions: int) -> None:
        self.name = name
        self.messages: list[Published] = []
        self.partitions: list[list[Published]] = [[] for _ in range(partitions)]
        # A retry topic has a partition for each delay, so that short delays do not wait behind long ones.
        self.delays: list[float] = []
        self._readers: list[asyncio.Future[None]] = []

    async def wait_for_message(self) -> None:
        """Returns once another message has been stored."""
        self._readers.append(stored := asyncio.get_running_loop().create_future())
        await stored

    def wake_readers(self) -> None:
        """Wakes everyone in `wait_for_message`. Call it after storing a message."""
        while self._readers:
            if not (stored := self._readers.pop()).done():
                stored.set_result(None)

    def add_delay(self, delay: float) -> None:
        """Gives a retry topic a partition for this delay, unless it has one."""
        if delay not in self.delays:
            self.delays.append(delay)
            self.partitions += [[] for _ in range(len(self.delays) - len(self.partitions))]

    def append(self, message: Published) -> None:
        """Adds a message to the partition for its delay or its key."""
        if self.delays:
            partition = self.delays.index(message.failure.delay) if message.failure and message.failure.due else 0
        else:
            partition = len(self.messages) if message.key is None else zlib.crc32(message.key)
        self.partitions[partition % len(self.partitions)].append(message)
        self.messages.append(message)
