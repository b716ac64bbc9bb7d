"""Sends a failed message on: as a confirmed copy, or by having RabbitMQ dead-letter it."""

import asyncio
from typing import cast

from redrive.brokers.rabbitmq.failures import copy_properties
from redrive.brokers.rabbitmq.message_ids import keeps_id_if_rejected
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.receiver import QueueShard
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import DEAD_LETTER_EXCHANGE
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.records import Delivery, FailureRecord
from redrive.brokers.shared.confirmations import failed
from redrive.brokers.subscription import name_of
from redrive.errors import BrokerUnreachable, TooLarge, Unroutable
from redrive.telemetry.health import Health

# All properties must fit in one frame. The error's text leaves this many bytes of it free for what RabbitMQ adds.
_HEADROOM = 2048


class Forwarder:
    """Takes failed messages to the destinations that their layout names."""

    def __init__(self, connection: RecoveringConnection, publisher: Publisher, health: Health) -> None:
        self._connection = connection
        self._publisher = publisher
        self._health = health
        self._checking = asyncio.Lock()

    def forward(self, layout: Layout, delivery: Delivery, record: FailureRecord) -> asyncio.Future[None]:
        """Sends the message on. The future ends once it may be settled, which is what moves a rejected message."""
        shard = cast(QueueShard, delivery.shard)
        # A message that has been parked was acknowledged then, so only a copy can take it anywhere.
        may_reject = not delivery.parked_in
        by_reject = may_reject and record.route in layout.rejects and not shard.retry
        if by_reject and keeps_id_if_rejected(delivery.raw, layout):
            return asyncio.create_task(self._reject_to_owner(layout, shard, delivery))
        copy = self._send_copy(layout, shard, delivery, record)
        if may_reject and record.detail != "all" and (layout.retry if shard.retry else layout.source).keeps_rejects:
            return asyncio.create_task(self._reject_if_too_large(copy, shard, delivery))
        return copy

    def _send_copy(
        self, layout: Layout, shard: QueueShard, delivery: Delivery, record: FailureRecord
    ) -> asyncio.Future[None]:
        offset = delivery.position if shard.is_stream else None
        properties, first_key, token = copy_properties(delivery.raw, record, layout, retried=shard.retry, offset=offset)
        if record.detail == "all" and len(properties) > self._publisher.max_properties_size - _HEADROOM:
            return failed(TooLarge(f"The headers of {delivery} leave no room for the error's text."))
        exchange, key = layout.target(record.route or "retry", record.failure.delay)
        return self._publisher.send(exchange, first_key if key is None else key, properties, delivery.raw[2], token)

    async def _reject_if_too_large(self, copy: asyncio.Future[None], shard: QueueShard, delivery: Delivery) -> None:
        try:
            await asyncio.shield(copy)
        except TooLarge:
            self._health.note(f"{delivery} is too large to copy, so it is dead-lettered with no cause.", warning=True)
            shard.to_reject.add(delivery.position)

    async def _reject_to_owner(self, layout: Layout, shard: QueueShard, delivery: Delivery) -> None:
        """Has the delivery rejected when it is settled, after checking that it has somewhere to go.

        RabbitMQ would otherwise drop it silently. A user who may not ask has to trust the queue's owner, as start-up
        has said.
        """
        source = layout.requested
        exchange, queue = (
            source.arguments.get(DEAD_LETTER_EXCHANGE),
            source.dead_letters and name_of(source.dead_letters),
        )
        problem = None
        try:
            async with self._checking:
                connection = self._connection.require()
                if exchange and await connection.exchange_exists(exchange) is False:
                    problem = f"the exchange {exchange} does not exist"
                elif queue and await connection.queue_exists(queue) is False:
                    problem = f"the queue {queue} does not exist"
        except (Closed, BrokerUnreachable) as error:
            problem = str(error).rstrip(".")
        if problem:
            raise Unroutable(f"Rejecting it from {source.name} would lose it: {problem}.")
        shard.to_reject.add(delivery.position)
