"""A broker as the rest of redrive uses it: a transport, with the shared logic on top."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing

from redrive.brokers.port import Findings, Lag, Resource, Store, Transport, TransportSettings
from redrive.brokers.records import Letter, Record
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.brokers.shared.delays import with_due_time
from redrive.brokers.shared.feed import Feed
from redrive.brokers.shared.refusals import refuse_unsupported
from redrive.brokers.subscription import Address, Subscription
from redrive.errors import ConfigError


class Broker:
    """A transport with its feeds, dead letters and store. Building one does no I/O.

    `state` is the transport behind `settings.state`, which it opens and closes too.
    """

    def __init__(self, transport: Transport, settings: TransportSettings, state: Transport | None = None) -> None:
        self.transport = transport
        self._settings = settings
        self._state = state
        self._feeds: list[Feed] = []

    async def open(self) -> None:
        """Connects. Raises `BrokerUnreachable` within seconds and may be called again, or else `ConfigError`."""
        if self._state:
            await self._state.open()
        await self.transport.open()

    async def close(self) -> None:
        """Waits a bounded time for outstanding publishes. Safe to call when not open."""
        feeds, self._feeds = self._feeds, []
        try:
            # A feed that is still open was not drained.
            await asyncio.gather(*(feed.close(clean=False) for feed in feeds))
            await self.transport.close()
        finally:
            if self._state:
                await self._state.close()

    def publish(self, destination: Address, record: Record) -> asyncio.Future[None]:
        """Queues the record. The future ends when the record is durable, and must not be cancelled."""
        if (record.routing_key is not None or record.properties) and not self.transport.capabilities.amqp_envelope:
            raise ConfigError(
                f"routing_key= and properties= are RabbitMQ's, and {self.transport.name} has neither. "
                "Use key= or headers= instead."
            )
        if record.delay:
            record = with_due_time(record, self._settings.clock.wall())
        return self.transport.send(destination, record)

    def refuse_unsupported(self, subscriptions: Iterable[Subscription]) -> None:
        """Raises `ConfigError` if a consumer needs more than this broker can do. Does no I/O."""
        for subscription in subscriptions:
            refuse_unsupported(subscription, self.transport.capabilities, has_state=self.has_state)

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        """What the subscriptions need. Does no I/O. Raises `ConfigError` for what this broker cannot honour.

        For a pattern, it gives what a topic named TOPIC would need.
        """
        self.refuse_unsupported(subscriptions)
        resources = self.transport.plan(_without_patterns(subscriptions))
        for sample in (each.for_topic("TOPIC") for each in subscriptions if each.pattern):
            resources += [resource for resource in self.transport.plan([sample]) if resource not in resources]
        return resources

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        """Compares the plan with the broker, changing nothing."""
        self.plan(subscriptions)
        return await self.transport.ensure(_without_patterns(subscriptions), create=False)

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        """Creates what is missing, if this broker may declare, and then checks."""
        self.plan(subscriptions)
        return await self.transport.ensure(_without_patterns(subscriptions), create=self._settings.declare)

    async def lag(self, subscription: Subscription) -> Lag:
        """What the group has yet to settle. Needs no running consumer."""
        return await self.transport.lag(subscription, ages=True)

    def feed(self, subscription: Subscription) -> Feed:
        """The consumer's stream of messages, not yet started."""
        self._feeds.append(feed := Feed(self.transport, self._settings, subscription))
        return feed

    def forget(self, feed: Feed) -> None:
        """Lets go of a feed that is closed, or that never started."""
        self._feeds.remove(feed)

    def letter_box(self, subscription: Subscription) -> DeadLetterBox:
        """The consumer's dead letters."""
        self.refuse_unsupported([subscription])
        return DeadLetterBox(self.transport, self.store, subscription, self._settings.clock, in_state=self.has_state)

    async def dead_letters(self, subscription: Subscription) -> AsyncGenerator[Sequence[Letter]]:
        """The consumer's dead letters, read, in batches."""
        box = self.letter_box(subscription)
        async with aclosing(box.scan()) as batches:
            async for batch in batches:
                yield [box.read(letter) for letter in batch]

    @property
    def has_state(self) -> bool:
        """Whether `store` is the `--state` database."""
        return self._state is not None

    @property
    def store(self) -> Store:
        """Where redrive's own records are kept: in the `--state` database, or else on the broker."""
        store = self._settings.state or self.transport.store
        assert store, "A transport with no store must say why in its capabilities."
        return store


def _without_patterns(subscriptions: Sequence[Subscription]) -> list[Subscription]:
    return [subscription for subscription in subscriptions if not subscription.pattern]
