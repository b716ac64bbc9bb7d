"""The broker port, on Kafka."""

from asyncio import Future, ensure_future, sleep
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import cast

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.consuming.absent import AbsentTopicReceiver
from redrive.brokers.kafka.consuming.group import ConsumerGroup
from redrive.brokers.kafka.consuming.partition import Partition
from redrive.brokers.kafka.consuming.receiver import KafkaReceiver
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.headers import failure_headers, replay_headers
from redrive.brokers.kafka.lag import measure_lag
from redrive.brokers.kafka.letters import DeadLetterTopics, StoredLetter, read_letter
from redrive.brokers.kafka.names import group_for, topic_for
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking.lots import Lots, read_lots
from redrive.brokers.kafka.publisher import ANY_PARTITION, Publisher
from redrive.brokers.kafka.seeking import seek
from redrive.brokers.kafka.store import KafkaStore
from redrive.brokers.kafka.topology import Topology
from redrive.brokers.port import Capabilities, Findings, Lag, Listener, Receiver, Resource, Transport, TransportSettings
from redrive.brokers.records import Delivery, FailureRecord, LetterContent, RawLetter, Record
from redrive.brokers.seeking import Seek
from redrive.brokers.shared.confirmations import failed
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.errors import PublishError

_LIST_TOPICS_INTERVAL = 3.0


class KafkaTransport(Transport):
    """One process's connection to a Kafka cluster."""

    name = "kafka"
    capabilities = Capabilities(patterns=True, rewinds=True)

    def __init__(self, settings: TransportSettings) -> None:
        self._settings = settings
        self._clock = settings.clock
        self._options = Options(settings.url, settings.options)
        self._cluster = Cluster(self._options, settings.health, settings.clock)
        self._topology = Topology(
            self._cluster, self._options, declare=settings.declare, keeps_logs=settings.state is None
        )
        # It is None unless the transport is open.
        self._publisher: Publisher | None = None
        self.store = self._store = store = KafkaStore(
            self._cluster, self._topology, self._options, self._publish, settings.clock
        )
        self._letters = DeadLetterTopics(self._cluster, self._options, store, self._append)

    async def open(self) -> None:
        await self._cluster.open()
        if self._publisher is None:
            self._publisher = await Publisher.connect(self._cluster, self._topology, self._options, self._settings)

    async def close(self) -> None:
        publisher, self._publisher = self._publisher, None
        try:
            if publisher:
                await publisher.close(self._store.unconfirmed_heartbeats)
        finally:
            await self._cluster.close()

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        return self._topology.plan(subscriptions)

    async def ensure(self, subscriptions: Sequence[Subscription], *, create: bool) -> Findings:
        return await (self._topology.apply if create else self._topology.check)(subscriptions)

    async def lag(self, subscription: Subscription, *, ages: bool) -> Lag:
        return await measure_lag(self._cluster, subscription, self._clock, ages=ages)

    async def has_consumer(self, subscription: Subscription) -> bool:
        return await self._cluster.has_members(group_for(subscription, retries=True), topic_for(subscription, "retry"))

    async def list_topics(self) -> Collection[str]:
        return await self._cluster.topic_names()

    async def until_topics_change(self, known: Collection[str]) -> None:
        await sleep(_LIST_TOPICS_INTERVAL)

    async def has_read_retries(self, subscription: Subscription) -> bool:
        group = group_for(subscription, retries=True)
        return bool(await self._cluster.commits(group, [(topic_for(subscription, "retry"), 0)]))

    def send(self, destination: Address, record: Record) -> Future[None]:
        if self._publisher is None:
            return _not_open(name_of(destination))
        return self._publisher.publish(name_of(destination), record, ANY_PARTITION)

    def forward(
        self,
        subscription: Subscription,
        message: Delivery | RawLetter,
        record: FailureRecord,
        body: bytes | None = None,
    ) -> Future[None]:
        if isinstance(message, RawLetter):
            letter: StoredLetter = message.raw
            headers = replay_headers(letter.headers, record.failure.tries.ticket, letter.message_id)
            copy = Record(letter.record.value() if body is None else body, letter.record.key(), headers)
            return self._publish(letter.retry_topic, copy, letter.partition[1])
        partition = cast(Partition, message.shard)
        topic = topic_for(subscription, record.route or "retry", record.failure.delay)
        message_id = partition.message_id(message)
        headers = failure_headers(message.headers, partition.original_of(message), record, message_id)
        copy = Record(message.body, message.key, headers)
        if record.detail == "none":
            return ensure_future(self._letters.write_bare(subscription, (topic, partition.id[1]), copy, message_id))
        return self._publish(topic, copy, partition.id[1])

    async def receive(
        self, subscription: Subscription, listener: Listener, *, retries: bool, previous: Receiver | None
    ) -> Receiver:
        if subscription.matched and not retries and not await self._cluster.topics([subscription.name]):
            return AbsentTopicReceiver(self._cluster, subscription.name, listener)
        # The retries have a member of their own even in the same group. Assignors balance a member's partitions over
        # all its topics, and would give one process the source and another the idle retry topics.
        if isinstance(previous, KafkaReceiver):
            group = previous.group
        else:
            health = self._settings.health
            group = ConsumerGroup(self._cluster, self._topology, self._options, health, subscription, retries=retries)
        member = await group.connect(first=previous is None)
        lots = Lots(self._cluster, self._topology, self._options, subscription, self._append, group.warn)
        return KafkaReceiver(group, member, lots, listener, self._options, self._settings)

    def scan(self, subscription: Subscription, ids: Collection[str] | None) -> AsyncGenerator[Sequence[RawLetter]]:
        return self._letters.scan(subscription, ids)

    def seek(self, subscription: Subscription, to: float, *, exclusive: bool) -> AbstractAsyncContextManager[Seek]:
        return seek(self._cluster, self._options, subscription, to, exclusive=exclusive)

    async def read_lots(
        self, subscription: Subscription, wanted: Collection[bytes] = ()
    ) -> AsyncGenerator[Mapping[bytes, bytes]]:
        async for lot in read_lots(self._cluster, self._options, subscription, wanted):
            yield lot

    def read(self, subscription: Subscription, letter: RawLetter) -> LetterContent:
        return read_letter(letter.raw, self._clock.wall())

    async def delete(self, subscription: Subscription, letters: Sequence[RawLetter]) -> None:
        await self._letters.delete(subscription, [letter.raw for letter in letters])

    def _publish(self, topic: str, record: Record, partition: int) -> Future[None]:
        return self._publisher.publish(topic, record, partition) if self._publisher else _not_open(topic)

    def _append(self, place: PartitionId, record: Record, on_stored: Callable[[int], object]) -> Future[None]:
        return self._publisher.append(place, record, on_stored) if self._publisher else _not_open(place[0])


def _not_open(topic: str) -> Future[None]:
    return failed(PublishError(f"Cannot publish to {topic!r}: the connection to Kafka is not open"))
