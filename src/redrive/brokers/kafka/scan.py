"""Reads partitions as they stand, without joining a group or committing."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from redrive.brokers.kafka.cluster import spell
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.options import Options
from redrive.errors import BrokerUnreachable, ConfigError

_BATCH = 1000
_POLL_TIMEOUT = 0.1
# The client's own limit in bytes leaves out headers, which hold a letter's traceback. And a fetch grows many times
# over when it is decompressed.
_READ_AHEAD = {"queued.min.messages": 5 * _BATCH, "max.partition.fetch.bytes": 2**18}
# It outlasts the election of a new leader.
SILENCE_TIMEOUT = 25.0

# A record, after its partition and its offset.
Scanned = tuple[PartitionId, int, Message]


async def scan(
    options: Options, group: str, spans: Mapping[PartitionId, tuple[int, float]]
) -> AsyncGenerator[list[Scanned]]:
    """The records in the spans of offsets. An endless span yields empty batches while it waits."""
    ends = {partition: end for partition, (start, end) in spans.items() if start < end}
    if not ends:
        return
    endless = math.inf in ends.values()
    # The client insists on a group, but with partitions assigned by hand it never joins it.
    # A fetch returns as soon as there is a record, so a follower's long wait only spares an idle process some work.
    settings = options.reader(group) | {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 500 if endless else 20}
    consumer = await options.connect(Consumer, settings | _READ_AHEAD)
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "redrive-kafka-scan")
    try:
        consumer.assign([TopicPartition(*partition, spans[partition][0]) for partition in ends])
        while ends:
            records = await loop.run_in_executor(
                thread, next_batch, consumer, _POLL_TIMEOUT if endless else SILENCE_TIMEOUT
            )
            if not records and not endless:
                raise BrokerUnreachable(f"Kafka at {options.servers} stopped answering while {spell(ends)} was read")
            yield _within(records, ends)
    finally:
        closed = loop.run_in_executor(thread, consumer.close)
        thread.shutdown(wait=False)
        await closed


def next_batch(consumer: Consumer, timeout: float) -> list[Message]:
    """The records and events at hand, after waiting for the first."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(_BATCH - 1, 0)]


def _within(records: list[Message], ends: dict[PartitionId, float]) -> list[Scanned]:
    """The records that lie before their partition's end. It removes from `ends` each partition that is finished."""
    found = []
    for record in records:
        partition, offset = (record.topic() or "", record.partition() or 0), record.offset() or 0
        if (error := record.error()) is not None:
            # A leader that was just elected may show an earlier end than the one that it has confirmed.
            if raise_unless_end(error, partition[0]) and offset >= ends.get(partition, math.inf):
                del ends[partition]
        elif (end := ends.get(partition)) is not None:
            if offset < end:
                found.append((partition, offset, record))
            if offset + 1 >= end:
                del ends[partition]
    return found


def raise_unless_end(error: KafkaError, topic: str) -> bool:
    """Raises for an event that stops a read, and returns whether it marks a partition's end."""
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise ConfigError(f"Kafka does not allow this user to read {topic!r}. Grant it Read on that topic.")
    # The client looks for its group's coordinator, which a scan does not need.
    if error.code() not in (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED):
        raise BrokerUnreachable(f"Kafka could not serve {topic!r}: {error.str()}")
    return error.code() == KafkaError._PARTITION_EOF
