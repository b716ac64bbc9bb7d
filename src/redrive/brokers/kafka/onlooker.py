"""Reads a group's commits without joining it.

The admin client can do this too, but it crashes the process when the group's coordinator is loading or has moved.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from redrive.brokers.kafka.admin import TIMEOUT
from redrive.brokers.kafka.failover import Failover

# It is shorter than the wait for an answer, since a refusal is only seen once the call has ended.
_READ_TIMEOUT = TIMEOUT - 1
_DENIED = KafkaError.GROUP_AUTHORIZATION_FAILED

# The offset and metadata, by topic and partition number.
Commits = dict[tuple[str, int], tuple[int, str]]


class Onlooker:
    """Each consumer has a thread of its own, so that one which waits for a dead coordinator holds up nothing else."""

    def __init__(self, connect: Callable[[], Consumer]) -> None:
        self.failover = Failover(self._renew)
        self._connect = connect
        self._closing: set[asyncio.Future[None]] = set()
        self._current: tuple[Consumer, ThreadPoolExecutor] | None = self._open()

    async def commits(self, places: list[tuple[str, int]]) -> Commits:
        if self._current is None:
            raise KafkaException(KafkaError(KafkaError._DESTROY))
        consumer, thread = self._current
        return await asyncio.wrap_future(thread.submit(_read, consumer, places))

    async def close(self) -> None:
        self._retire()
        await asyncio.gather(*self._closing)

    def _open(self) -> tuple[Consumer, ThreadPoolExecutor]:
        return self._connect(), ThreadPoolExecutor(1, "redrive-kafka-commits")

    def _renew(self) -> None:
        if self._current:
            self._retire()
            self._current = self._open()

    def _retire(self) -> None:
        if self._current:
            (consumer, thread), self._current = self._current, None
            closed = asyncio.wrap_future(thread.submit(consumer.close))
            thread.shutdown(wait=False)
            self._closing.add(closed)
            closed.add_done_callback(self._closing.discard)


def _read(consumer: Consumer, places: list[tuple[str, int]]) -> Commits:
    try:
        commits = consumer.committed([TopicPartition(*place) for place in places], _READ_TIMEOUT)
    finally:
        # A refusal to name the coordinator comes as an event, while the call itself only times out.
        errors = [event.error() for event in consumer.consume(100, 0)]
        if denied := [error for error in errors if error and error.code() == _DENIED]:
            raise KafkaException(denied[0])
    if failed := next((commit.error for commit in commits if commit.error), None):
        raise KafkaException(failed)
    return {(each.topic, each.partition): (each.offset, each.metadata or "") for each in commits if each.offset >= 0}
