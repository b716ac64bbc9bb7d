"""The records that are fetched and not yet delivered. It keeps them few, by telling the pollers when to fetch."""

import asyncio
from collections.abc import Collection

from confluent_kafka import Message

from redrive.brokers.kafka.consuming.partition import Flow, Partition
from redrive.brokers.kafka.consuming.poller import Poller
from redrive.brokers.records import Delivery

_ENOUGH = 6 * 2**20
_PARKED = 16 * 2**20


class Inbox:
    def __init__(self, max_bytes: int) -> None:
        # Fetching rests while this many bytes could be delivered.
        self._enough = min(_ENOUGH, max_bytes)
        # Paused partitions may keep this many bytes between them. The rest is fetched again.
        self._most_parked = min(_PARKED, max_bytes)
        self.pollers: set[Poller] = set()
        self._poller_of: dict[Partition, Poller] = {}
        # The partitions that have records waiting. Those that are not paused take turns.
        self._ready: dict[Partition, None] = {}
        self._parked: dict[Partition, None] = {}
        self._news = asyncio.Event()
        self._failure: Exception | None = None

    def add(self, partitions: Collection[Partition], poller: Poller) -> None:
        for partition in partitions:
            self._poller_of[partition] = poller
            self._start(partition)

    def remove(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            if partition in self._poller_of:
                self._discard(partition)
                del self._poller_of[partition]
        self._regulate()

    def put(self, partition: Partition, records: list[Message]) -> None:
        partition.receive(records)
        if partition.paused:
            self._park(partition)
        elif partition.waiting:
            self._ready[partition] = None

    def arrived(self) -> None:
        """Call after putting a batch."""
        self._regulate()
        if self._ready:
            self._news.set()

    def fail(self, error: Exception) -> None:
        """The next `take` raises it."""
        self._failure = self._failure or error
        self._news.set()

    async def take(self, count: int, size: int) -> list[Delivery]:
        """It is empty if all the records at hand were finished before this assignment."""
        while not (self._ready or self._failure):
            self._news.clear()
            await self._news.wait()
        if self._failure:
            raise self._failure
        deliveries: list[Delivery] = []
        while self._ready and len(deliveries) < count and size > 0:
            partition = next(iter(self._ready))
            taken, taken_size = partition.take(count - len(deliveries), size)
            deliveries += taken
            size -= taken_size
            del self._ready[partition]
            if partition.waiting:
                self._ready[partition] = None
        self._regulate()
        return deliveries

    def pause(self, partition: Partition) -> None:
        partition.paused = True
        # Stopping a flow throws away what the client has fetched ahead, so that waits until there is a surplus.
        if partition in self._ready:
            del self._ready[partition]
            self._park(partition)
            self._regulate()

    def resume(self, partition: Partition) -> None:
        partition.paused = False
        if partition in self._poller_of:
            self._parked.pop(partition, None)
            self._start(partition)
            if partition.waiting:
                self._ready[partition] = None
                self.arrived()

    def _park(self, partition: Partition) -> None:
        self._stop(partition)
        self._parked[partition] = None
        if sum(each.waiting_size for each in self._parked) > self._most_parked:
            self._discard(partition)

    def _discard(self, partition: Partition) -> None:
        self._stop(partition)
        partition.forget_waiting()
        self._ready.pop(partition, None)
        self._parked.pop(partition, None)

    def _start(self, partition: Partition) -> None:
        if partition.flow is None:
            partition.flow = Flow(partition, partition.arrived)
            self._poller_of[partition].start(partition.flow)

    def _stop(self, partition: Partition) -> None:
        if partition.flow:
            partition.flow = None
            self._poller_of[partition].stop(partition.place)

    def _regulate(self) -> None:
        has_room = sum(partition.waiting_size for partition in self._ready) < self._enough
        for poller in self.pollers:
            poller.allow(has_room)
