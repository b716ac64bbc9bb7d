"""Sends a failed message on: as a confirmed copy, or by having RabbitMQ dead-letter it."""

import asyncio

from redrive.brokers.rabbitmq.consuming.session import Session
from redrive.brokers.rabbitmq.consuming.stream import StreamSession
from redrive.brokers.rabbitmq.formats.envelope import with_due_time
from redrive.brokers.rabbitmq.formats.failures import Copy
from redrive.brokers.rabbitmq.publishing.publisher import Publisher
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import DEAD_LETTER_EXCHANGE
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import PROPERTIES_AT
from redrive.brokers.rabbitmq.wire.link import Link
from redrive.brokers.records import Delivery, Failure, Origin, Route
from redrive.brokers.subscription import name_of
from redrive.errors import TooLarge, Unroutable
from redrive.telemetry.health import Health


class Forwarder:
    def __init__(self, layout: Layout, link: Link, publisher: Publisher, health: Health) -> None:
        self._layout = layout
        self._link = link
        self._publisher = publisher
        self._health = health
        self._checking = asyncio.Lock()

    async def forward(self, session: Session, delivery: Delivery, route: Route, failure: Failure) -> None:
        layout = self._layout
        if route in layout.rejects and not session.retry:
            await self._check_dead_lettering()
        else:
            try:
                await self._copy(session, delivery, route, failure)
                return
            except TooLarge:
                if not (layout.retry if session.retry else layout.source).keeps_rejects:
                    raise
            self._health.note(f"{delivery} is too large to copy, so it is dead-lettered with no cause.", warning=True)
        session.acks.to_reject.add(delivery.position)

    async def _copy(self, session: Session, delivery: Delivery, route: Route, failure: Failure) -> None:
        layout, subscription = self._layout, self._layout.subscription
        origin = Origin(subscription.name, None, delivery.position if isinstance(session, StreamSession) else None)
        copy = Copy(delivery.raw, route, failure, origin, retried=session.retry, group=subscription.group)
        exchange, key = (
            ("", layout.delays[failure.delay].name) if route == "retry" and failure.delay else layout.targets[route]
        )
        properties = copy.properties(self._publisher.room - PROPERTIES_AT)
        if route == "retry":
            # A delay queue has one fixed delay. The consumer waits out what Retry-After or jitter adds to it.
            properties = with_due_time(properties, failure.due)
        await self._publisher.send(exchange, copy.routing_key if key is None else key, properties, copy.body, copy.id)

    async def _check_dead_lettering(self) -> None:
        """RabbitMQ silently drops a rejected message that has nowhere to go.

        A user who may not ask has to trust the queue's owner, as start-up has said.
        """
        given = self._layout.given
        exchange, queue = given.arguments.get(DEAD_LETTER_EXCHANGE), given.dead_letters and name_of(given.dead_letters)
        problem = None
        try:
            async with self._checking:
                connection = self._link.require()
                if exchange and await connection.exchange_exists(exchange) is False:
                    problem = f"the exchange {exchange} does not exist"
                elif queue and await connection.queue_exists(queue) is False:
                    problem = f"the queue {queue} does not exist"
        except Closed as error:
            problem = str(error)
        if problem:
            raise Unroutable(f"Rejecting it from {given.name} would lose it: {problem}.")
