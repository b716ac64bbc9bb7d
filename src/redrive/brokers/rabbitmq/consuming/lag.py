"""How far behind a group is. AMQP tells neither a message's age nor what consumers hold."""

from collections.abc import Iterable

from redrive.brokers.port import Lag
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import QueueSpec
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, Closed
from redrive.brokers.rabbitmq.wire.link import Link
from redrive.errors import BrokerUnreachable, ConfigError


async def count_waiting(queues: Iterable[QueueSpec], link: Link) -> int:
    try:
        async with link.require().spare_channel() as channel:
            # A stream counts what it retains, read or not.
            return sum([await channel.count(queue.name) for queue in queues if queue.type != "stream"])
    except Closed as error:
        kind = ConfigError if error.code == ACCESS_REFUSED else BrokerUnreachable
        raise kind(f"RabbitMQ could not count the waiting messages: {error}.") from None


async def measure_lag(layout: Layout, link: Link) -> Lag:
    return Lag(await count_waiting([*layout.delays.values(), layout.source, layout.retry], link), waiting_only=True)
