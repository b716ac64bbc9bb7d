"""Reads a parked topic's partitions from start to end, to learn which records are still in force."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Cluster, spell
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking.fencing import FENCE_KEY, epoch_of
from redrive.brokers.kafka.parking.topic import LONGEST_READ
from redrive.brokers.kafka.scan import scan
from redrive.errors import BrokerUnreachable

_T = TypeVar("_T")


@dataclass(slots=True)
class Index(Generic[_T]):
    """What one partition holds."""

    records: dict[bytes, _T] = field(default_factory=dict)
    # The keys of the chunks that a former owner wrote too late.
    void: set[bytes] = field(default_factory=set)
    # The highest fence so far, by topic id.
    fences: Counter[bytes] = field(default_factory=Counter)

    def add(self, record: Message, keep: Callable[[Message], _T]) -> None:
        """Takes in the partition's next record."""
        key = record.key() or b""
        if not len(record) and record.value() is None:
            self.records.pop(key, None)
            self.void.discard(key)
        elif (epoch := epoch_of(record)) is None:
            self.records[key] = keep(record)
        elif key == FENCE_KEY:
            self.fences[epoch.topic_id] = max(self.fences[epoch.topic_id], epoch.number)
        elif epoch.number >= self.fences[epoch.topic_id]:
            self.records[key] = keep(record)
        elif key not in self.records:
            self.void.add(key)


async def read_index(
    cluster: Cluster, options: Options, group: str, partitions: Collection[PartitionId], keep: Callable[[Message], _T]
) -> dict[PartitionId, Index[_T]]:
    """What `keep` returns for each key that has no tombstone. It sees all that was confirmed before the call."""
    ends = await cluster.ends(partitions)
    found = {partition: Index[_T]() for partition in partitions}
    spans = {partition: (0, end) for partition, end in ends.items()}
    try:
        # A slower reader could see a record, and then miss its tombstone because compaction had removed it.
        async with asyncio.timeout(LONGEST_READ), aclosing(scan(options, group, spans)) as batches:
            async for batch in batches:
                for partition, _, record in batch:
                    found[partition].add(record, keep)
    except TimeoutError:
        raise BrokerUnreachable(f"Kafka took too long to serve {spell(partitions)}") from None
    return found
