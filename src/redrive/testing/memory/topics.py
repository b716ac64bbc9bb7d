"""What the in-memory broker stores."""

import asyncio
import zlib
from typing import Any

import msgspec

from redrive.brokers.records import Failure, FailureRecord, Origin, no_failure
from redrive.message import Headers


class Published(msgspec.Struct, frozen=True):
    """A message in a topic. `at` is when it was stored, by the broker's clock, to the millisecond."""

    key: bytes | None
    body: bytes | None
    headers: Headers
    # Set on the copies at retry, invalid and error destinations.
    failure: Failure | None = None
    origin: Origin | None = None
    replayed: bool = False
    at: float = 0.0
    # The consumer that sent it there.
    sender: str | None = None

    @property
    def size(self) -> int:
        headers = sum(len(name) + len(value or b"") for name, value in self.headers)
        return len(self.key or b"") + len(self.body or b"") + headers

    @property
    def record(self) -> FailureRecord | None:
        """The failure record that it carries, if it is a copy."""
        if not self.origin:
            return None
        return FailureRecord(None, self.failure or no_failure(), self.origin, self.replayed, self.sender or "")

    def json(self) -> Any:
        return msgspec.json.decode(self.body or b"")


class Topic:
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
        """Call after storing a message."""
        while self._readers:
            if not (stored := self._readers.pop()).done():
                stored.set_result(None)

    def add_delay(self, delay: float) -> None:
        if delay not in self.delays:
            self.delays.append(delay)
            self.partitions += [[] for _ in range(len(self.delays) - len(self.partitions))]

    def append(self, message: Published) -> None:
        if self.delays:
            spread = self.delays.index(message.failure.delay) if message.failure and message.failure.due else 0
        else:
            spread = len(self.messages) if message.key is None else zlib.crc32(message.key)
        self.partitions[spread % len(self.partitions)].append(message)
        self.messages.append(message)
