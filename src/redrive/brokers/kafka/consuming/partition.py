"""One partition for the length of one assignment: its fetched records, and their way to the engine."""

from bisect import bisect_left
from itertools import accumulate, chain, repeat
from operator import add, length_hint

from confluent_kafka import TIMESTAMP_NOT_AVAILABLE, Message

from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.ledger import Ledger
from redrive.brokers.kafka.consuming.group import ConsumerGroup
from redrive.brokers.kafka.consuming.poller import Cursor
from redrive.brokers.kafka.fetched import OVERHEAD, PartitionId, headers_of, memory_of, offset_of
from redrive.brokers.kafka.headers import FailureHeaders, OriginalRecord
from redrive.brokers.kafka.parking.lot import TIMESTAMP
from redrive.brokers.records import Batch, Delivery, Envelope, FailureRecord, Shard
from redrive.clock import Clock
from redrive.message import NO_PROPERTIES, HeaderPairs

_key_of, _body_of = Message.key, Message.value


class Partition(Shard):
    """An assigned partition whose commit has been read. `start` is where work on it goes on from."""

    def __init__(self, partition_id: PartitionId, start: Checkpoint, group: ConsumerGroup, clock: Clock) -> None:
        super().__init__(*partition_id, retry=group.reads_retries)
        self.id = partition_id
        # Whether it is already someone else's.
        self.lost = False
        # It is None while the partition is not being fetched.
        self.cursor: Cursor | None = None
        # The records that are fetched and not yet delivered.
        self.waiting: list[Message] = []
        self.waiting_size = 0
        # The offset after the last record that arrived, or after the markers that follow it.
        self.next_offset = start.offset
        self._ledger = Ledger(start)
        # The deliveries that are not settled, by offset. To settle one is to remove it.
        self.unfinished = self._ledger.unfinished
        self._group = group
        self._wall = clock.wall
        self._warned_of_version = self._warned_of_headers = False

    @property
    def position(self) -> int:
        """Every record before this has been delivered or passed over."""
        return offset_of(self.waiting[0]) if self.waiting else self.next_offset

    def receive(self, records: list[Message]) -> None:
        """Adds fetched records to those that wait."""
        if offset_of(records[0]) < self.next_offset:  # They were fetched again, after a seek.
            records = records[bisect_left(records, self.next_offset, key=offset_of) :]
        if records:
            self.waiting += records
            self.waiting_size += memory_of(records)
            self.reach(offset_of(records[-1]) + 1)

    def reach(self, offset: int) -> None:
        """Notes that every record before the offset has arrived."""
        self.next_offset = max(self.next_offset, offset)
        if self.cursor:
            self.cursor.position = self.next_offset

    def forget_waiting(self) -> None:
        """Drops the waiting records, which will be fetched again. The cursor must have been stopped."""
        self.next_offset, self.waiting, self.waiting_size = self.position, [], 0

    def take(self, count: int, size: int) -> tuple[Batch, int]:
        """Up to `count` deliveries and about `size` bytes, and their size."""
        # This goes a column at a time, so that the loops run in C. `length_hint` is a `len` that takes None.
        records = self.waiting[:count]
        keys, lengths = list(map(_key_of, records)), list(map(len, records))
        sizes = list(map(add, lengths, map(length_hint, keys)))
        if sum(sizes) > size:
            fitting = bisect_left(list(accumulate(sizes)), size) + 1
            del records[fitting:], lengths[fitting:], sizes[fitting:]
        headers = headers_of(records, self._report_unreadable_headers)
        if any(headers):
            sizes = list(map(add, sizes, map(_size_of, headers)))
        positions, bodies = map(offset_of, records), map(_body_of, records)
        deliveries = list(map(Delivery, repeat(self), positions, keys, bodies, headers, sizes, records))
        del self.waiting[: len(records)]
        self.waiting_size = self.waiting_size - sum(lengths) - OVERHEAD * len(records) if self.waiting else 0
        now = self._wall()
        failures = {each.position: self._take_failure(each, now) for each in deliveries} if self.retry else {}
        return self._ledger.admit(deliveries, failures, now), sum(sizes)

    def annotate(self, delivery: Delivery) -> None:
        """Keeps the delivery's tries for the next checkpoint."""
        self._ledger.annotate(delivery)

    def version(self) -> object:
        """A value that changes whenever the checkpoint may have."""
        return self.position, self._ledger.version()

    def checkpoint(self, *, closed: bool) -> Checkpoint:
        """What a commit would say now."""
        return self._ledger.checkpoint(self.position, closed=closed)

    def original_of(self, delivery: Delivery) -> OriginalRecord:
        """The record that first failed, which is the delivery's own unless its headers told of an earlier one."""
        if isinstance(delivery.raw, OriginalRecord):
            return delivery.raw
        return OriginalRecord.of(*self.id, delivery.position, _timestamp_of(delivery.raw), self._group.name)

    def message_id(self, delivery: Delivery) -> str:
        """Returns the id that a retry's headers carry, or else the message's first place in a log."""
        return (type(delivery.raw) is OriginalRecord and delivery.raw.id) or Shard.message_id(self, delivery)

    def envelope(self, delivery: Delivery) -> Envelope:
        """Returns the timestamp of the record that was first published."""
        if type(raw := delivery.raw) is OriginalRecord:
            return raw.origin().published_at, None, NO_PROPERTIES
        kind, milliseconds = _timestamp_of(raw)
        return None if kind == TIMESTAMP_NOT_AVAILABLE else milliseconds / 1000, None, NO_PROPERTIES

    def _take_failure(self, delivery: Delivery, now: float) -> FailureRecord | None:
        """Takes the failure record out of a retry's headers."""
        headers = FailureHeaders(delivery.headers)
        delivery.headers, delivery.raw = headers.own, headers.original or delivery.raw
        delivery.size = length_hint(delivery.key) + length_hint(delivery.body) + _size_of(headers.own)
        if headers.newer and not self._warned_of_version:
            self._warned_of_version = True
            self._group.warn(
                f"A newer version of redrive wrote {delivery}. Its tries are counted from Spring's headers."
            )
        return headers.record(now)

    def _report_unreadable_headers(self, record: Message) -> None:
        if not self._warned_of_headers:
            self._warned_of_headers = True
            self._group.warn(
                f"{self}@{offset_of(record)} has a header whose name is not UTF-8, so the Kafka client can read none "
                "of its headers. It and any like it are handled, retried and dead-lettered without them. "
                "Mend the producer."
            )


def _timestamp_of(raw: Message | bytes) -> tuple[int, int]:
    """The type and the epoch milliseconds of a fetched record, or of one that has come back from parking."""
    return TIMESTAMP.unpack(raw) if isinstance(raw, bytes) else raw.timestamp()


def _size_of(headers: HeaderPairs) -> int:
    return sum(map(length_hint, chain.from_iterable(headers)))
