"""One partition for the length of one assignment: its fetched records, and their way to the engine."""

import time
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate, chain, repeat
from operator import add, length_hint

from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Place
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.ledger import Ledger
from redrive.brokers.kafka.fetched import OVERHEAD, headers_of, offset_of, weight
from redrive.brokers.kafka.headers import Birth, Trail
from redrive.brokers.records import Delivery, Shard
from redrive.message import HeaderPairs

_key_of, _body_of = Message.key, Message.value


class Flow:
    """One unbroken stretch of fetching. Records that arrive for a flow that has since been stopped are dropped."""

    def __init__(self, partition: "Partition", position: int) -> None:
        self.partition = partition
        # The next offset wanted. Only the event loop moves it, so the polling thread may always seek back to it.
        self.position = position


class Partition(Shard):
    def __init__(self, place: Place, group: str, warn: Callable[[str], None], *, retry: bool) -> None:
        super().__init__(*place, retry=retry)
        self.place = place
        self.group = group
        # Replaced once its commit has been read.
        self.ledger = Ledger(Checkpoint(0, 0))
        # Whether the engine knows of it; whether it is being handed over; and whether it is already someone else's.
        self.active = self.withdrawn = self.lost = False
        self.paused = False
        self.flow: Flow | None = None
        # Fetched, and not yet delivered.
        self.waiting: list[Message] = []
        self.waiting_size = 0
        # The offset after the last record that arrived, or after the markers that follow it.
        self.arrived = 0
        self._warn = warn
        self._warned = self._warned_of_headers = False

    @property
    def position(self) -> int:
        """Every record before this has been delivered or passed over."""
        return offset_of(self.waiting[0]) if self.waiting else self.arrived

    def receive(self, records: list[Message]) -> None:
        if offset_of(records[0]) < self.arrived:  # Fetched again, after a seek.
            records = records[bisect_left(records, self.arrived, key=offset_of) :]
        if records:
            self.waiting += records
            self.waiting_size += weight(records)
            self.reach(offset_of(records[-1]) + 1)

    def reach(self, offset: int) -> None:
        self.arrived = max(self.arrived, offset)
        if self.flow:
            self.flow.position = self.arrived

    def forget_waiting(self) -> None:
        """They will be fetched again. The flow must have been stopped."""
        self.arrived, self.waiting, self.waiting_size = self.position, [], 0

    def take(self, count: int, size: int) -> tuple[list[Delivery], int]:
        """Up to `count` deliveries and about `size` bytes, and their size."""
        # A column at a time, so that the loops run in C. `length_hint` is a `len` that takes None.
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
        if self.retry:
            for delivery in deliveries:
                self._read_trail(delivery)
        return self.ledger.admit(deliveries, time.time()), sum(sizes)

    def birth_of(self, delivery: Delivery) -> Birth:
        """`raw` is the record itself, unless its headers tell of an earlier record."""
        if isinstance(delivery.raw, Birth):
            return delivery.raw
        return Birth.of(*self.place, delivery.position, delivery.raw.timestamp(), self.group)

    def _report_unreadable_headers(self, record: Message) -> None:
        if not self._warned_of_headers:
            self._warned_of_headers = True
            self._warn(
                f"{self.source}[{self.partition}]@{offset_of(record)} has a header whose name is not UTF-8, so the "
                "Kafka client can read none of its headers. It and any like it are handled, retried and dead-lettered "
                "without them. Mend the producer."
            )

    def _read_trail(self, delivery: Delivery) -> None:
        trail = Trail(delivery.headers)
        delivery.headers, delivery.replayed = trail.headers, trail.replayed
        # A dead letter that was copied here as it stands begins its ladder again.
        if trail.route in (None, "retry"):
            delivery.tries, delivery.due = trail.tries, trail.due
            delivery.suspect = delivery.tries.crashes > 0
        delivery.raw = trail.birth or delivery.raw
        delivery.size = length_hint(delivery.key) + length_hint(delivery.body) + _size_of(trail.headers)
        if trail.newer and not self._warned:
            self._warned = True
            self._warn(f"A newer version of redrive wrote {delivery}. Its tries are counted from Spring's headers.")


def _size_of(headers: HeaderPairs) -> int:
    return sum(map(length_hint, chain.from_iterable(headers)))
