"""The Kafka adapter, as the engine sees it."""

from asyncio import Future
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.consuming.feed import KafkaFeed
from redrive.brokers.kafka.consuming.inbox import Inbox
from redrive.brokers.kafka.consuming.member import Context
from redrive.brokers.kafka.lag import measure_lag
from redrive.brokers.kafka.letters.box import KafkaLetterBox
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.publisher import Publisher
from redrive.brokers.kafka.topology import Topology
from redrive.brokers.port import Findings, Lag, Resource
from redrive.brokers.records import Record
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.brokers.wide_port import Broker, Feed, LetterBox, Listener
from redrive.telemetry.health import Health


class KafkaBroker(Broker):
    def __init__(self, url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True) -> None:
        self._options = Options(url, options)
        self._health = health
        self._declare = declare
        self._cluster = Cluster(self._options, health)
        self._topology = Topology(self._cluster, self._options)
        self._publisher = Publisher(self._cluster, self._topology, self._options, declare=declare)

    async def open(self) -> None:
        await self._cluster.open()
        await self._publisher.open()

    async def close(self) -> None:
        try:
            await self._publisher.close()
        finally:
            await self._cluster.close()

    def publish(self, destination: Address, record: Record) -> Future[None]:
        return self._publisher.publish(name_of(destination), record)

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        return self._topology.plan(subscriptions)

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        return await self._topology.check(subscriptions)

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        return await (self._topology.apply if self._declare else self._topology.check)(subscriptions)

    async def lag(self, subscription: Subscription) -> Lag:
        return await measure_lag(self._cluster, subscription)

    async def subscribe(self, subscription: Subscription, listener: Listener) -> Feed:
        inbox = Inbox(subscription.max_bytes)
        context = Context(subscription, listener, inbox, self._cluster, self._options, self._health)
        repair = partial(self._topology.apply, [subscription]) if self._declare else None
        feed = KafkaFeed(context, self._publisher, repair)
        await feed.start()
        return feed

    def letter_box(self, subscription: Subscription) -> LetterBox:
        return KafkaLetterBox(subscription, self._cluster, self._options, self._publisher)
