"""The log of what was done with a consumer's dead letters: a stream, which anyone can read without taking from it."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Sequence

from pika import spec

from redrive.brokers.rabbitmq.connection import Closed
from redrive.brokers.rabbitmq.frames import ack
from redrive.brokers.rabbitmq.inbox import Inbox
from redrive.brokers.rabbitmq.layout import QUEUE_TYPE
from redrive.brokers.rabbitmq.link import Link
from redrive.brokers.rabbitmq.look import count_if_exists
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.records import Record
from redrive.errors import ConfigError
from redrive.rabbitmq import Queue

_PAGE = 100
_MARKER = b"read:"


class LetterLog:
    def __init__(self, name: str, link: Link, publisher: Publisher) -> None:
        self._name = name
        self._link = link
        self._publisher = publisher

    async def create(self) -> None:
        if await self._exists():
            return
        try:
            async with self._link.require().spare_channel() as channel:
                await channel.call(spec.Queue.Declare(queue=self._name, durable=True, arguments={QUEUE_TYPE: "stream"}))
        except Closed as error:
            if not error.code:
                raise
            raise ConfigError(
                f"Replays and discards are recorded in the stream {self._name}, which RabbitMQ would not create: "
                f"{error}. Create it, or let this user do so."
            ) from None

    def write(self, entry: bytes) -> asyncio.Future[None]:
        return self._publisher.publish(Queue(self._name), Record(entry), safely=True)

    async def entries(self, *, follow: bool) -> AsyncGenerator[Sequence[bytes]]:
        """AMQP does not say where a stream ends, so this writes a marker and reads up to it."""
        if not await self._exists():
            return
        marker = _MARKER + secrets.token_hex(8).encode()
        if not follow:
            await asyncio.shield(self.write(marker))
        async with self._link.require().spare_channel() as channel:
            arrived = asyncio.Event()
            inbox, channel.on_end = Inbox(arrived.set), arrived.set
            await channel.consume(self._name, inbox, _PAGE, arguments={"x-stream-offset": "first"})
            seen = 0
            while not channel.error:
                arrived.clear()
                if not (bodies := [body for _, _, body in await inbox.take(_PAGE, 2**24)]):
                    await arrived.wait()
                    continue
                yield [body for body in bodies if not body.startswith(_MARKER)]
                if marker in bodies:
                    return
                seen += len(bodies)
                channel.send(ack(channel.number, seen, multiple=True))
            raise channel.error

    async def _exists(self) -> bool:
        async with self._link.require().spare_channel() as channel:
            return await count_if_exists(channel, self._name) is not None
