"""The broker port, on RabbitMQ."""

from asyncio import Future
from collections.abc import Mapping, Sequence
from typing import Any

from redrive.brokers.port import Findings, Lag, Resource
from redrive.brokers.rabbitmq.consuming.feed import RabbitFeed
from redrive.brokers.rabbitmq.consuming.lag import measure_lag
from redrive.brokers.rabbitmq.letters.box import RabbitLetterBox
from redrive.brokers.rabbitmq.publishing.publisher import Publisher
from redrive.brokers.rabbitmq.settings import Settings
from redrive.brokers.rabbitmq.topology.caveats import option_caveats, source_caveats
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.plan import Topology
from redrive.brokers.rabbitmq.topology.survey import Survey
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, PRECONDITION_FAILED, Closed
from redrive.brokers.rabbitmq.wire.link import Link
from redrive.brokers.records import Record
from redrive.brokers.subscription import Address, Subscription
from redrive.brokers.wide_port import Broker, Feed, LetterBox, Listener
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health


class RabbitBroker(Broker):
    def __init__(self, url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True) -> None:
        self._settings = Settings(url, options)
        self._health = health
        self._declare = declare and self._settings.options.declare
        self._link = Link(self._settings, health, "consuming")
        self._publisher = Publisher(self._settings, health)

    async def open(self) -> None:
        await self._link.open()
        await self._publisher.open()

    async def close(self) -> None:
        await self._publisher.close()
        await self._link.close()

    def publish(self, destination: Address, record: Record) -> Future[None]:
        return self._publisher.publish(destination, record)

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        return self._topology(self._layouts(subscriptions)).resources()

    def definitions(self, subscriptions: Sequence[Subscription]) -> dict[str, Any]:
        """The plan as RabbitMQ's definitions JSON, for an operator to import. Does no I/O."""
        return self._topology(self._layouts(subscriptions)).definitions(self._settings.virtual_host)

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        return await self._survey(subscriptions, declare=False)

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        return await self._survey(subscriptions, declare=self._declare)

    async def lag(self, subscription: Subscription) -> Lag:
        return await measure_lag(Layout(subscription), self._link)

    async def subscribe(self, subscription: Subscription, listener: Listener) -> Feed:
        layout = Layout(subscription)
        if layout.source.exclusive and not (self._declare and layout.source.declare):
            raise ConfigError(
                f"{layout.source.name} is exclusive, so this app must declare it. Let it, or drop exclusive=."
            )
        feed = RabbitFeed(layout, self._link, self._publisher, self._health, self._settings.options.prefetch)
        try:
            await feed.start(listener, declare=self._declare)
        except Closed as error:
            final = error.code in (ACCESS_REFUSED, PRECONDITION_FAILED)
            raise (ConfigError if final else BrokerUnreachable)(
                f"Could not consume {layout.source.name}: {error}."
            ) from None
        return feed

    def letter_box(self, subscription: Subscription) -> LetterBox:
        return RabbitLetterBox(Layout(subscription), self._settings, self._link, self._publisher, self._health)

    def _layouts(self, subscriptions: Sequence[Subscription]) -> list[Layout]:
        layouts = [Layout(subscription) for subscription in subscriptions]
        readers: dict[str, Layout] = {}
        for layout in layouts:
            for queue in (layout.retry,) if layout.source.type == "stream" else (layout.source, layout.retry):
                if readers.setdefault(queue.name, layout) is not layout:
                    raise ConfigError(
                        f"Two consumers would read the queue {queue.name}, and each get some of the other's messages. "
                        "Give each a queue of its own."
                    )
        return layouts

    def _topology(self, layouts: Sequence[Layout]) -> Topology:
        return Topology(layouts, tuple(map(int, self._settings.options.server_version.split("."))))

    async def _survey(self, subscriptions: Sequence[Subscription], *, declare: bool) -> Findings:
        layouts = self._layouts(subscriptions)
        topology = self._topology(layouts)
        try:
            found = await Survey(self._link.require(), declare=declare).run(topology.exchanges, topology.queues)
        except Closed as error:
            # RabbitMQ refuses these by closing the connection: from 4.3 by default, and before that if told to.
            if "transient_nonexcl_queues" in str(error):
                names = ", ".join(queue.name for queue in topology.queues if not (queue.durable or queue.exclusive))
                raise ConfigError(
                    f"{names}: this RabbitMQ allows durable=False only with exclusive=True. Leave durable=False out, "
                    "and give ttl= if old messages should not be handled."
                ) from None
            raise BrokerUnreachable(f"RabbitMQ could not check the topology: {error}.") from None
        caveats = [
            *option_caveats(self._settings.options),
            *(it for layout in layouts for it in source_caveats(layout)),
        ]
        return Findings(found.faults, [*caveats, *found.notes])
