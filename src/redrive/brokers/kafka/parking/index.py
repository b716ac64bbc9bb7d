"""Reads a parked topic's partitions from start to end, to learn which records are still in force."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import aclosing
from typing import TypeVar

from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Cluster, spell
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking.topic import LONGEST_READ
from redrive.brokers.kafka.scan import scan
from redrive.errors import BrokerUnreachable

_T = TypeVar("_T")


async def read_index(
    cluster: Cluster, options: Options, group: str, partitions: Collection[PartitionId], keep: Callable[[Message], _T]
) -> dict[PartitionId, dict[bytes, _T]]:
    """What `keep` returns for each key that has no tombstone. It sees all that was confirmed before the call."""
    ends = await cluster.ends(partitions)
    found: dict[PartitionId, dict[bytes, _T]] = {partition: {} for partition in partitions}
    spans = {partition: (0, end) for partition, end in ends.items()}
    try:
        # A slower reader could see a record, and then miss its tombstone because compaction had removed it.
        async with asyncio.timeout(LONGEST_READ), aclosing(scan(options, group, spans)) as batches:
            async for batch in batches:
                for partition, _, record in batch:
                    if len(record) or record.value() is not None:
                        found[partition][record.key() or b""] = keep(record)
                    else:
                        found[partition].pop(record.key() or b"", None)
    except TimeoutError:
        raise BrokerUnreachable(f"Kafka took too long to serve {spell(partitions)}") from None
    return found
