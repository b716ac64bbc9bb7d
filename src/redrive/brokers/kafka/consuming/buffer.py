"""The records that are fetched and not yet delivered. It keeps them few, by telling the poller when to fetch."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import Any

from confluent_kafka import Message

from redrive.brokers.kafka.consuming.partition import Partition
from redrive.brokers.kafka.consuming.poller import Cursor, Cursors, Poller
from redrive.brokers.kafka.fetched import PartitionId, offset_of
from redrive.brokers.records import Batch, Delivery, History

_READY_BYTES = 6 * 2**20
_PAUSED_BYTES = 16 * 2**20


class FetchBuffer:
    """One receiver's fetched records, by partition. It calls `on_ready` when there are some to take."""

    def __init__(self, poller: Poller, topics: Sequence[str], max_bytes: int, on_ready: Callable[[], None]) -> None:
        self._poller = poller
        self._topics = topics
        self._on_ready = on_ready
        # Fetching rests while this many bytes could be delivered.
        self._ready_limit = min(_READY_BYTES, max_bytes)
        # Paused partitions may keep this many bytes between them. The rest is fetched again.
        self._paused_limit = min(_PAUSED_BYTES, max_bytes)
        self._partitions: dict[PartitionId, Partition] = {}
        self._paused: set[Partition] = set()
        # The partitions that have records waiting and are not paused, in the order of their turns.
        self._ready: dict[Partition, None] = {}

    @property
    def has_records(self) -> bool:
        """Whether `take` has anything to look at."""
        return bool(self._ready)

    def add(self, partitions: Collection[Partition]) -> None:
        """Starts to fetch the partitions."""
        for partition in partitions:
            self._partitions[partition.id] = partition
            self._start(partition)

    def remove(self, partitions: Collection[Partition]) -> None:
        """Stops fetching the partitions, and drops their records."""
        for partition in partitions:
            if self._partitions.get(partition.id) is partition:
                del self._partitions[partition.id]
                self._stop(partition)
                partition.forget_waiting()
                self._ready.pop(partition, None)
                self._paused.discard(partition)
        self._regulate()

    def put(self, records: list[Message], cursors: Cursors) -> bool:
        """Keeps the records whose cursors are still in use, and returns whether there were any."""
        topic: Any
        number: Any
        # Each record has its own copy of its topic's name, so comparing them is slow. A source's member has one topic.
        by_topic = groupby(records, Message.topic) if len(self._topics) > 1 else [(self._topics[0], iter(records))]
        kept = False
        for topic, of_topic in by_topic:
            for number, run in groupby(of_topic, Message.partition):
                if partition := self._fetched_by((topic, number), cursors):
                    kept = True
                    partition.receive(list(run))
                    self._queue_or_stop(partition)
        self._regulate()
        return kept

    def reach_end(self, event: Message, cursors: Cursors) -> bool:
        """Takes the event for a partition's end, and returns whether its cursor is still in use."""
        if partition := self._fetched_by((event.topic() or "", event.partition() or 0), cursors):
            partition.reach(offset_of(event))
        return partition is not None

    def take(self, count: int, size: int) -> Batch:
        """Up to `count` deliveries and about `size` bytes. It leaves out what was finished before this assignment."""
        deliveries: list[Delivery] = []
        histories: list[tuple[Delivery, History]] = []
        while self._ready and len(deliveries) < count and size > 0:
            partition = next(iter(self._ready))
            batch, taken_size = partition.take(count - len(deliveries), size)
            deliveries += batch.deliveries
            histories += batch.histories
            size -= taken_size
            del self._ready[partition]
            if partition.waiting:
                self._ready[partition] = None
        self._regulate()
        return Batch(deliveries, histories)

    def pause(self, partition: Partition) -> None:
        """Leaves the partition out of `take`."""
        self._paused.add(partition)
        # Stopping a cursor throws away what the client has fetched ahead, so that waits until there is a surplus.
        if partition in self._ready:
            del self._ready[partition]
            self._queue_or_stop(partition)
            self._regulate()

    def resume(self, partition: Partition) -> None:
        """Takes the partition in again."""
        self._paused.discard(partition)
        if self._partitions.get(partition.id) is partition:
            self._start(partition)
            self._queue_or_stop(partition)
            self._regulate()

    def _fetched_by(self, partition_id: PartitionId, cursors: Cursors) -> Partition | None:
        partition = self._partitions.get(partition_id)
        return partition if partition and partition.cursor and partition.cursor is cursors.get(partition_id) else None

    def _queue_or_stop(self, partition: Partition) -> None:
        """Queues the partition for its turn or, if it is paused, stops fetching it."""
        if partition in self._paused:
            self._stop(partition)
            if sum(each.waiting_size for each in self._paused) > self._paused_limit:
                partition.forget_waiting()
        elif partition.waiting:
            self._ready[partition] = None

    def _start(self, partition: Partition) -> None:
        if partition.cursor is None:
            partition.cursor = Cursor(partition.next_offset)
            self._poller.set_cursor(partition.id, partition.cursor)

    def _stop(self, partition: Partition) -> None:
        if partition.cursor:
            partition.cursor = None
            self._poller.set_cursor(partition.id, None)

    def _regulate(self) -> None:
        self._poller.allow(sum(partition.waiting_size for partition in self._ready) < self._ready_limit)
        if self._ready:
            self._on_ready()
