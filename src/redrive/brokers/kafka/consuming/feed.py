"""One consumer's feed: a member that reads its source, and another that reads its retry topics."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

from redrive.brokers.kafka.consuming.member import Context
from redrive.brokers.kafka.consuming.partition import Partition
from redrive.brokers.kafka.consuming.reader import Reader
from redrive.brokers.kafka.headers import failure_headers
from redrive.brokers.kafka.publisher import Publisher
from redrive.brokers.kafka.topology import former_retry_topics, retry_topics, topic_for
from redrive.brokers.records import Delivery, Failure, Record, Route, Shard
from redrive.brokers.wide_port import Feed
from redrive.errors import TooLarge

# The records are already at hand, so a larger batch would save nothing and fall out of the processor's cache.
_BATCH = 500


class KafkaFeed(Feed):
    def __init__(self, context: Context, publisher: Publisher, repair: Callable[[], Awaitable[object]] | None) -> None:
        self._subscription = subscription = context.subscription
        self._inbox = context.inbox
        self._publisher = publisher
        retry_group = subscription.retry_group or subscription.group
        # Two members even in one group: assignors balance a member's partitions over all its topics, and would give
        # one process the source and another the idle retry topics.
        self._readers = [
            Reader(context, subscription.group, [subscription.name], [], repair),
            Reader(context, retry_group, retry_topics(subscription), former_retry_topics(subscription), repair),
        ]

    async def start(self) -> None:
        try:
            for reader in self._readers:
                await reader.start()
        except BaseException:
            await self.close()
            raise

    async def fetch(self, count: int, size: int) -> Sequence[Delivery]:
        while True:
            deliveries = await self._inbox.take(min(count, _BATCH), size)
            self._touch()
            if deliveries:
                return deliveries

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        # A stale delivery's partition has an empty ledger, which nobody commits.
        for delivery in deliveries:
            delivery.shard.ledger.unfinished.pop(delivery.position, None)  # type: ignore[attr-defined]
        self._touch()

    def remember(self, delivery: Delivery) -> None:
        cast(Partition, delivery.shard).ledger.remember(delivery)
        self._touch()

    async def flush(self) -> None:
        for reader in self._readers:
            if reader.member:
                await reader.member.committer.flush()

    async def forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        partition = cast(Partition, delivery.shard)
        topic, birth = topic_for(self._subscription, route, failure.delay), partition.birth_of(delivery)
        by = self._subscription.consumer if route != "retry" and getattr(self._subscription, route) else ""
        for headers in failure_headers(delivery.headers, birth, route, failure, replayed=delivery.replayed, by=by):
            record = Record(delivery.body, delivery.key, headers)
            try:
                return await asyncio.shield(self._publisher.publish(topic, record, partition.place[1]))
            except TooLarge:
                continue
        raise TooLarge(f"{delivery} is too large for the topic {topic!r}. Raise that topic's max.message.bytes")

    def pause(self, shard: Shard) -> None:
        self._inbox.pause(cast(Partition, shard))

    def resume(self, shard: Shard) -> None:
        self._inbox.resume(cast(Partition, shard))

    async def backlog(self) -> int:
        # Commits are read before the ends, and the source before the retries: so a message on the move is seen.
        return sum([await reader.backlog() for reader in self._readers])

    async def close(self, *, clean: bool = True) -> None:
        await asyncio.gather(*(reader.close(clean=clean) for reader in self._readers))

    def _touch(self) -> None:
        for reader in self._readers:
            if reader.member:
                reader.member.committer.touch()
