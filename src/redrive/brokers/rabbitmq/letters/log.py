"""The log of what was done with a consumer's dead letters: a stream, which anyone can read without taking from it."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from pika import spec

from redrive.brokers.rabbitmq.publishing.publisher import Publisher
from redrive.brokers.rabbitmq.topology.specs import QUEUE_TYPE
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.link import Link
from redrive.brokers.rabbitmq.wire.streams import follow_stream
from redrive.brokers.records import Record
from redrive.errors import ConfigError
from redrive.rabbitmq import Queue

_ARGUMENTS = {QUEUE_TYPE: "stream"}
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
            await self._link.require().call(spec.Queue.Declare(queue=self._name, durable=True, arguments=_ARGUMENTS))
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
        async with aclosing(follow_stream(self._link.require(), self._name, "first", prefetch=_PAGE)) as batches:
            async for batch in batches:
                bodies = [body for _, _, body in batch]
                yield [body for body in bodies if not body.startswith(_MARKER)]
                if marker in bodies:
                    return

    async def _exists(self) -> bool:
        """A stream that this user may not ask about is tried anyway, so that the refusal is reported."""
        return await self._link.require().queue_exists(self._name) is not False
