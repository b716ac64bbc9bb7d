"""Fills topics, checks what a run left in Kafka, and removes it all afterwards."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benchmarks.harness import Job, Measurement
from benchmarks.harness.data import PARTITIONS, Order, decode_order, in_batches, orders
from benchmarks.harness.rows import scaled, shorten
from benchmarks.harness.workloads import always_fails, check_published

_TIMEOUT = 30

Records = Callable[..., Iterable[tuple[Any, ...]]]
"""Given a count and a shape, yields (key, body) or (key, body, headers)."""


def _servers() -> str:
    return os.environ["KAFKA_URL"].removeprefix("kafka://")


def _admin() -> AdminClient:
    return AdminClient({"bootstrap.servers": _servers()})


def backlog(
    *sizes: int, records: Records = orders, partitions: int = PARTITIONS, **shape: int
) -> Callable[[bool], AbstractContextManager[Job]]:
    """A full topic for each size. Every run reads one from its start, in a group of its own."""

    @contextmanager
    def prepare(quick: bool) -> Iterator[Job]:
        prefix = f"bench-{uuid.uuid4().hex[:10]}"
        topics = [(f"{prefix}-{size}", size) for size in scaled(quick, sizes)]
        try:
            for name, size in topics:
                create_topic(name, partitions)
                _fill(name, records(size, **shape))
            job = {"broker": os.environ["KAFKA_URL"], "servers": _servers(), "quick": quick}
            yield job | {"topics": topics, "partitions": partitions, "shape": shape}
        finally:
            delete_topics(prefix)

    return prepare


@contextmanager
def stage(job: Job) -> Iterator[None]:
    job["source"], job["count"] = job["topics"][job.get("backlog", 0)]
    if job["quick"]:
        shorten(job)
    if job.get("work") == "publish":
        job["sink"] = f"{job['source']}.{job['run']}.sink"
        create_topic(job["sink"])
    try:
        yield
    finally:
        delete_topics(f"{job['source']}.")
        admin = _admin()
        for deletion in admin.delete_consumer_groups([job["run"]]).values():
            with suppress(KafkaException):  # A run that failed may have made no group, or not have left it.
                deletion.result(_TIMEOUT)


def verify(job: Job, measurement: Measurement) -> None:
    """The group's commits must agree with the handler's count, and only bad messages may be dead letters."""
    committed = count_committed(job)
    dead = [order for _, order in read_topic(job, f"{job['source']}.{job['run']}.error")]
    if job.get("work") == "publish":
        with closing(_consumer(job)) as consumer:
            check_published(_count(consumer, job["sink"])[0], measurement)
    settled = measurement.done + len(dead)
    if committed > settled or not committed or (settled == job["count"] and committed < settled):
        raise RuntimeError(f"{settled:,} of {job['count']:,} messages were settled, but {committed:,} are committed.")
    if healthy := sum(job["work"] != "faulty" or not always_fails(order) for order in dead):
        raise RuntimeError(f"{healthy:,} healthy messages were dead-lettered.")
    if job["work"] == "faulty" and not job["quick"] and len(dead) < 0.008 * measurement.done:
        raise RuntimeError(f"Only {len(dead):,} bad messages were dead-lettered beside {measurement.done:,} handled.")


def verify_published(job: Job, measurement: Measurement) -> None:
    """Every message that was counted as confirmed must be in the topic."""
    with closing(_consumer(job)) as consumer:
        if (stored := _count(consumer, job["source"])[0]) < measurement.done:
            raise RuntimeError(f"{measurement.done:,} messages were confirmed, but the topic holds {stored:,}.")


def count_committed(job: Job) -> int:
    return sum(committed_offsets(job))


def committed_offsets(job: Job) -> list[int]:
    """The group's offset in each partition of the source, in their order."""
    partitions = [TopicPartition(job["source"], number) for number in range(job.get("partitions", PARTITIONS))]
    with closing(_consumer(job)) as consumer:
        return [max(found.offset, 0) for found in consumer.committed(partitions, _TIMEOUT)]


def read_topic(job: Job, topic: str) -> Iterator[tuple[int, Order]]:
    """Yields every order in the topic, with its partition."""
    with closing(_consumer(job)) as consumer:
        left, partitions = _count(consumer, topic)
        consumer.assign(partitions)
        while left:
            if not (messages := consumer.consume(min(left, 10_000), _TIMEOUT)):
                raise RuntimeError(f"The last {left:,} messages of {topic} could not be read.")
            left -= len(messages)
            yield from ((message.partition(), decode_order(message.value())) for message in messages)


def _consumer(job: Job) -> Consumer:
    settings = {
        "group.id": job["run"],
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 10,
    }
    return Consumer({"bootstrap.servers": _servers(), **settings})


def _count(consumer: Consumer, topic: str) -> tuple[int, list[TopicPartition]]:
    found = consumer.list_topics(timeout=_TIMEOUT).topics.get(topic)
    partitions = [TopicPartition(topic, number, 0) for number in (found.partitions if found else ())]
    return sum(consumer.get_watermark_offsets(partition, _TIMEOUT)[1] for partition in partitions), partitions


def create_topic(topic: str, partitions: int = PARTITIONS) -> None:
    admin = _admin()
    admin.create_topics([NewTopic(topic, partitions, 1)])[topic].result(_TIMEOUT)
    while len(admin.list_topics(topic, _TIMEOUT).topics[topic].partitions) < partitions:
        time.sleep(0.05)


def _fill(topic: str, records: Iterable[tuple[Any, ...]]) -> None:
    # Left sticky, records with no key would go to only a few partitions.
    settings = {"enable.idempotence": True, "linger.ms": 20, "sticky.partitioning.linger.ms": 0}
    producer = Producer({"bootstrap.servers": _servers(), **settings})
    for batch in in_batches(records, 50_000):
        for key, body, *headers in batch:
            producer.produce(topic, body, key, headers=headers[0] if headers else None)
        if producer.flush(_TIMEOUT):
            raise RuntimeError(f"Kafka did not confirm the messages for {topic}.")


def delete_topics(prefix: str) -> None:
    admin = _admin()
    if names := [name for name in admin.list_topics(timeout=_TIMEOUT).topics if name.startswith(prefix)]:
        for deletion in admin.delete_topics(names).values():
            with suppress(KafkaException):  # One that was deleted a moment ago may still be listed.
                deletion.result(_TIMEOUT)
