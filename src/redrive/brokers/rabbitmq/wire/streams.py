"""Reads a stream that redrive keeps for itself."""

import asyncio
from collections.abc import AsyncGenerator

from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.frames import Content, ack
from redrive.brokers.rabbitmq.wire.inbox import Inbox

_BATCH_SIZE = 2**24


async def follow_stream(
    connection: Connection, name: str, start: int | str, *, prefetch: int
) -> AsyncGenerator[list[Content]]:
    """In batches, none of them empty. AMQP does not say where a stream ends, so this ends only by raising `Closed`."""
    async with connection.spare_channel() as channel:
        arrived = asyncio.Event()
        inbox, channel.on_end = Inbox(arrived.set), arrived.set
        await channel.consume(name, inbox, prefetch, arguments={"x-stream-offset": start})
        seen = 0
        while not channel.error:
            arrived.clear()
            if batch := await inbox.take(prefetch, _BATCH_SIZE):
                yield batch
                seen += len(batch)
                channel.send(ack(channel.number, seen, multiple=True))
            else:
                await arrived.wait()
        raise channel.error
