"""Reads a group's commits without joining it.

The admin client can do this too, but it crashes the process when the group's coordinator is loading or has moved.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from redrive.brokers.kafka.failover import TIMEOUT, Failover
from redrive.brokers.kafka.fetched import Commit, PartitionId
from redrive.clock import Clock

# It is shorter than the wait for an answer, since a refusal is only seen once the call has ended.
_READ_TIMEOUT = TIMEOUT / 2
_DENIED = KafkaError.GROUP_AUTHORIZATION_FAILED

_Commits = dict[PartitionId, Commit]


class OffsetReader:
    """Reads one group's commits, through a consumer that is replaced when the coordinator gives no answer."""

    def __init__(self, connect: Callable[[], Consumer], clock: Clock) -> None:
        self._failover = Failover(self._renew, clock)
        self._connect = connect
        self._closing: set[asyncio.Future[None]] = set()
        self._current: _Connection | None = _Connection(connect)

    async def commits(self, partitions: list[PartitionId]) -> _Commits:
        """The commits of those that have one. It raises `KafkaException`."""

        async def attempt() -> _Commits:
            if self._current is None:
                raise KafkaException(KafkaError(KafkaError._DESTROY))
            return await self._current.commits(partitions)

        return await self._failover.ask(attempt)

    async def close(self) -> None:
        """Closes its consumers."""
        self._replace(None)
        await asyncio.gather(*self._closing)

    async def _renew(self) -> None:
        # One that is still waiting for an OAuth token has asked nobody yet.
        if self._current and self._current.consumer is not None:
            self._replace(_Connection(self._connect))

    def _replace(self, connection: "_Connection | None") -> None:
        if self._current:
            self._closing.add(closed := self._current.close())
            closed.add_done_callback(self._closing.discard)
        self._current = connection


class _Connection:
    """A consumer with a thread of its own, so that its wait for a dead coordinator holds up nothing else."""

    def __init__(self, connect: Callable[[], Consumer]) -> None:
        self.consumer: Consumer | None = None
        self._connect = connect
        self._thread = ThreadPoolExecutor(1, "redrive-kafka-commits")

    def commits(self, partitions: list[PartitionId]) -> asyncio.Future[_Commits]:
        return asyncio.wrap_future(self._thread.submit(self._read, partitions))

    def close(self) -> asyncio.Future[None]:
        closed = self._thread.submit(lambda: None if self.consumer is None else self.consumer.close())
        self._thread.shutdown(wait=False)
        return asyncio.wrap_future(closed)

    def _read(self, partitions: list[PartitionId]) -> _Commits:
        if self.consumer is None:
            self.consumer = self._connect()
        try:
            commits = self.consumer.committed([TopicPartition(*partition) for partition in partitions], _READ_TIMEOUT)
        finally:
            # A refusal to name the coordinator comes as an event, while the call itself only times out.
            errors = [event.error() for event in self.consumer.consume(100, 0)]
            if denied := [error for error in errors if error and error.code() == _DENIED]:
                raise KafkaException(denied[0])
        if failed := next((commit.error for commit in commits if commit.error), None):
            raise KafkaException(failed)
        return {
            (each.topic, each.partition): (each.offset, each.metadata or "") for each in commits if each.offset >= 0
        }
