"""The port's parking lot, on a queue's log."""

import asyncio
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from redrive.brokers.port import ParkingLot
from redrive.brokers.rabbitmq.parking.consumer import LotConsumer
from redrive.brokers.rabbitmq.parking.entries import ENTRY_SIZE
from redrive.brokers.rabbitmq.parking.log import QueueLog
from redrive.brokers.rabbitmq.parking.requests import send_answer
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.records import Delivery
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.tasks import mark_as_seen

# A value is stored in parts, since a chunk may be larger than RabbitMQ's largest message. A part's name in the log is
# the key, followed by the part's number and the count of parts.
_PART = struct.Struct(">HH")


class QueueLot(ParkingLot):
    """A place in the line for a lot's queue. It is this process's to use once `load` has returned."""

    def __init__(self, consumer: LotConsumer, publisher: Publisher) -> None:
        self.log = QueueLog(consumer, publisher, self._answer)
        # It ends only with the reason for which the lot was lost.
        self.running = asyncio.create_task(self.log.run())
        self.running.add_done_callback(mark_as_seen)
        self._consumer = consumer
        self._publisher = publisher
        # The count of parts, for each key that has several.
        self._part_counts: dict[bytes, int] = {}
        self._incomplete: list[bytes] | None = None
        # What has been put in this turn of the event loop, and the future that it shares.
        self._unsent: dict[bytes, bytes] = {}
        self._sending: asyncio.Task[None] | None = None

    @classmethod
    async def join(cls, connection: Connection, publisher: Publisher, queue: str) -> "QueueLot":
        """Joins the line. Raises `Closed` if RabbitMQ refuses."""
        consumer = LotConsumer(connection, await connection.channel(), queue)
        try:
            await consumer.start()
        except BaseException:
            consumer.channel.abandon()
            raise
        return cls(consumer, publisher)

    async def load(self) -> None:
        """Waits until this process owns the lot and has read all of it. Raises what `QueueLog.run` raises."""
        loaded = asyncio.create_task(self.log.loaded.wait())
        try:
            await asyncio.wait([loaded, self.running], return_when=asyncio.FIRST_COMPLETED)
        finally:
            loaded.cancel()
        if self.running.done():
            self.running.result()

    async def close(self) -> None:
        """Leaves the lot to the next in line."""
        self.running.cancel()
        await self._consumer.channel.close()

    async def wait_for_disk(self) -> None:
        """Waits for a write to the disk of the lot's queue. It publishes nothing, so it works during an alarm."""
        await self._consumer.wait_for_disk()

    async def read(self, wanted: Collection[bytes]) -> dict[bytes, bytes]:
        """Every record, with an empty value unless its key is wanted."""
        records = dict.fromkeys(self.keys(), b"")
        held = [key for key in wanted if key in records]
        return records | {key: value for key, value in zip(held, await self.get(held), strict=True) if value}

    def keys(self) -> Collection[bytes]:
        parts = Counter([name[: -_PART.size] for name in self.log.names])
        if self._incomplete is None:
            self._count_parts(parts)
        return [key for key, count in parts.items() if count == self._part_counts.get(key, 1)]

    def put(self, key: bytes, value: bytes) -> asyncio.Future[None]:
        parts = [value[start : start + ENTRY_SIZE] for start in range(0, len(value) or 1, ENTRY_SIZE)]
        if len(parts) > 1:
            self._part_counts[key] = len(parts)
        self._unsent.update(zip(self._names([key]), parts, strict=True))
        self._sending = self._sending or asyncio.create_task(self._send())
        return self._sending

    async def get(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        found = await self.log.get(self._names(keys))
        values: list[bytes | None] = []
        for key in keys:
            names = self._names([key])
            is_whole = all(name in found for name in names)
            values.append(b"".join([found[name] for name in names]) if is_whole else None)
        return values

    async def delete(self, keys: Sequence[bytes]) -> None:
        keys = [*keys, *(self._incomplete or ())]
        await self.log.delete(self._names(keys))
        self._incomplete = self._incomplete and []
        for key in keys:
            self._part_counts.pop(key, None)

    def pack(self, delivery: Delivery) -> bytes:
        method, header, _ = delivery.raw
        return b"".join((len(method).to_bytes(2), method, header))

    def unpack(self, packed: bytes, delivery: Delivery) -> Content:
        header_at = 2 + int.from_bytes(packed[:2])
        return packed[2:header_at], packed[header_at:], delivery.body or b""

    def _names(self, keys: Iterable[bytes]) -> list[bytes]:
        counts = [(key, self._part_counts.get(key, 1)) for key in keys]
        return [key + _PART.pack(number, count) for key, count in counts for number in range(count)]

    def _count_parts(self, found: Counter[bytes]) -> None:
        """Notes each record's count of parts, and which records lack some.

        A record is incomplete if its writer died while putting or deleting it. It goes with the next delete.
        """
        for name in self.log.names:
            if (count := int.from_bytes(name[-2:])) > 1:
                self._part_counts[name[: -_PART.size]] = count
        self._incomplete = [key for key, count in self._part_counts.items() if found[key] < count]

    async def _send(self) -> None:
        unsent, self._unsent, self._sending = self._unsent, {}, None
        await all_confirmed(self.log.put(unsent))

    async def _answer(self, reply_to: bytes, wanted: list[bytes]) -> None:
        send_answer(self._publisher, reply_to, await self.read(wanted))
