"""Reads partitions as they stand, without joining a group or committing."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from redrive.brokers.kafka.cluster import Place
from redrive.brokers.kafka.options import Options
from redrive.errors import BrokerUnreachable, ConfigError

_BATCH = 1000
_POLL = 0.1
# It outlasts the election of a new leader.
_PATIENCE = 25.0


async def scan(
    options: Options, group: str, spans: Mapping[Place, tuple[int, float]]
) -> AsyncGenerator[list[tuple[Place, int, Message]]]:
    """Each record in the spans of offsets, with its place. An endless span yields empty batches while it waits."""
    ends = {place: end for place, (start, end) in spans.items() if start < end}
    if not ends:
        return
    endless = float("inf") in ends.values()
    # The client insists on a group, but with partitions assigned by hand it never joins it.
    settings = options.reader(group) | {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    consumer = await options.connect(Consumer, settings)
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "redrive-kafka-scan")
    try:
        consumer.assign([TopicPartition(*place, spans[place][0]) for place in ends])
        while ends:
            records = await loop.run_in_executor(thread, _next_batch, consumer, 0 if endless else _PATIENCE)
            if not records and not endless:
                raise BrokerUnreachable(f"Kafka at {options.servers} stopped answering while dead letters were read")
            yield _within(records, ends, endless=endless)
    finally:
        closed = loop.run_in_executor(thread, consumer.close)
        thread.shutdown(wait=False)
        await closed


def _next_batch(consumer: Consumer, patience: float) -> list[Message]:
    deadline = time.monotonic() + patience
    while (first := consumer.poll(_POLL)) is None:
        if time.monotonic() > deadline:
            return []
    return [first, *consumer.consume(_BATCH - 1, 0)]


def _within(records: list[Message], ends: dict[Place, float], *, endless: bool) -> list[tuple[Place, int, Message]]:
    """Also strikes off each partition that has been read to its end."""
    found = []
    for record in records:
        place, offset = (record.topic() or "", record.partition() or 0), record.offset() or 0
        if (error := record.error()) is not None:
            _raise_unless_end(error, place[0])
            if not endless:
                ends.pop(place, None)
        elif (end := ends.get(place)) is not None:
            if offset < end:
                found.append((place, offset, record))
            if offset + 1 >= end:
                del ends[place]
    return found


def _raise_unless_end(error: KafkaError, topic: str) -> None:
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise ConfigError(f"Kafka does not allow this user to read {topic!r}. Grant it Read on that topic.")
    # The client looks for its group's coordinator, which a scan does not need.
    if error.code() not in (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED):
        raise BrokerUnreachable(f"Kafka could not serve {topic!r}: {error.str()}")
