"""Reads the dead-letter topics as they stand, without joining a group or committing."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from redrive.brokers.kafka.cluster import Cluster, Place
from redrive.brokers.kafka.headers import Trail
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.partition import headers_of, offset_of
from redrive.brokers.kafka.topology import topic_for
from redrive.brokers.records import Letter, LetterKind
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable, ConfigError

_KINDS: tuple[LetterKind, ...] = ("invalid", "error")
_BATCH = 1000
_PATIENCE = 15.0


async def read_letters(
    subscription: Subscription, cluster: Cluster, options: Options
) -> AsyncIterator[Sequence[Letter]]:
    kinds: dict[str, LetterKind] = {topic_for(subscription, kind): kind for kind in _KINDS}
    places = [place for topic in (await cluster.topics(kinds)).values() for place in topic.places]
    starts = await cluster.starts(places)
    ends = {place: end for place, end in (await cluster.ends(places, stable=True)).items() if end > starts[place]}
    if not ends:
        return
    # The client insists on a group, but with partitions assigned by hand it never joins it.
    settings = options.reader(subscription.group) | {"auto.offset.reset": "earliest"}
    consumer = options.build(Consumer, settings)
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "redrive-kafka-letters")
    try:
        consumer.assign([TopicPartition(*place, starts[place]) for place in ends])
        while ends:
            records = await loop.run_in_executor(thread, _next_batch, consumer)
            if not records:
                raise BrokerUnreachable(f"Kafka at {options.servers} stopped answering while dead letters were read")
            if letters := [_letter(each, kinds, subscription.name) for each in records if _is_letter(each, ends)]:
                yield letters
    finally:
        closed = loop.run_in_executor(thread, consumer.close)
        thread.shutdown(wait=False)
        await closed


def _next_batch(consumer: Consumer) -> list[Message]:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        if (first := consumer.poll(0.2)) is not None:
            return [first, *consumer.consume(_BATCH - 1, 0)]
    return []


def _is_letter(record: Message, ends: dict[Place, int]) -> bool:
    """Also strikes off each partition that has been read to its end."""
    place, error = (record.topic() or "", record.partition() or 0), record.error()
    if error is not None and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise ConfigError(f"Kafka does not allow this user to read {place[0]!r}. Grant it Read on that topic.")
    if error is not None and error.code() != KafkaError._PARTITION_EOF:
        raise BrokerUnreachable(f"Kafka could not serve the dead letters in {place[0]!r}: {error.str()}")
    if (end := ends.get(place)) is None:
        return False
    if error is not None or offset_of(record) + 1 >= end:
        del ends[place]
    return error is None and offset_of(record) < end


def _letter(record: Message, kinds: dict[str, LetterKind], source: str) -> Letter:
    trail, topic = Trail(headers_of([record])[0]), record.topic() or ""
    # One topic may serve both kinds.
    kind = trail.route if len(kinds) == 1 and trail.route in ("invalid", "error") else kinds[topic]
    name = f"{topic}:{record.partition()}:{record.offset()}"
    return Letter(name, kind, record.key(), record.value(), trail.headers, trail.failure, trail.origin(source))
