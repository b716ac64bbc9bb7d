"""A connection, as the event loop sees it."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

from pika import spec
from pika.amqp_object import Method

from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.channel import CLOSE_TIMEOUT, Channel
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, Closed, describe
from redrive.brokers.rabbitmq.wire.frames import OVERHEAD, Command, Content, ack, tag_and_flag
from redrive.brokers.rabbitmq.wire.parameters import Parameters
from redrive.brokers.rabbitmq.wire.socket_thread import SocketThread

_STREAM_BATCH_SIZE = 2**24


class Connection:
    """One AMQP connection and its channels. It starts to connect as soon as it is made."""

    def __init__(self, parameters: Parameters) -> None:
        # The largest payload of a frame.
        self.max_payload = 0
        self.channel_max = 0
        self.server_version: tuple[int, ...] = ()
        self.error: BaseException | None = None
        self.blocked_by: str | None = None
        # The names that `lock` has really locked.
        self.locks: set[str] = set()
        self.closed = asyncio.Event()
        self._handshake_over = asyncio.Event()
        self._channels: dict[int, Channel] = {}
        self._numbers = itertools.count()
        self.socket = SocketThread(parameters, self)

    async def established(self) -> bool:
        """Waits for the handshake, and says whether it succeeded."""
        try:
            await self._handshake_over.wait()
        except asyncio.CancelledError:
            self.socket.abort()
            raise
        return self.error is None

    async def channel(self) -> Channel:
        """Opens a channel, or raises `Closed`."""
        if self.error:
            raise Closed(describe(self.error))
        if len(self._channels) >= self.channel_max:
            raise Closed(f"all {self.channel_max} channels are in use")
        # Numbers go round, so that a late frame for a closed channel meets no new one.
        while (number := next(self._numbers) % self.channel_max + 1) in self._channels:
            pass
        channel = self._channels[number] = Channel(self.socket, number, self._release)
        try:
            await channel.call(spec.Channel.Open())
        except asyncio.CancelledError:
            channel.abandon()
            raise
        return channel

    @asynccontextmanager
    async def spare_channel(self) -> AsyncIterator[Channel]:
        """A channel for calls that may be refused, since a refusal closes the channel."""
        channel = await self.channel()
        try:
            yield channel
        finally:
            await channel.close()

    @asynccontextmanager
    async def stream_reader(
        self, stream: str, offset: int | str | datetime, prefetch: int = 1000
    ) -> AsyncIterator[Callable[[], Awaitable[list[Content]]]]:
        """Gives a function that waits for the stream's next messages, from `offset` on."""
        async with self.spare_channel() as channel:
            arrived = asyncio.Event()
            buffer = DeliveryBuffer(arrived.set)
            channel.when_ended(arrived.set)

            async def next_batch() -> list[Content]:
                while not channel.error:
                    arrived.clear()
                    if batch := await buffer.take(prefetch, _STREAM_BATCH_SIZE):
                        channel.send(ack(channel.number, tag_and_flag(batch[-1][0])[0], multiple=True))
                        return batch
                    await arrived.wait()
                raise channel.error

            await channel.consume(stream, buffer, prefetch, arguments={"x-stream-offset": offset})
            yield next_batch

    async def call(self, method: Method) -> Any:
        """As `Channel.call`, on a channel of its own."""
        async with self.spare_channel() as channel:
            return await channel.call(method)

    async def refusal(self, method: Method) -> Closed | None:
        """Calls `method`, and returns RabbitMQ's refusal if there is one. Raises `Closed` in an outage."""
        try:
            await self.call(method)
        except Closed as error:
            if not error.code or error.node_down:
                raise
            return error
        return None

    async def exchange_exists(self, name: str) -> bool | None:
        """Whether the exchange exists, or `None` if this user may not ask."""
        return _exists(await self.refusal(spec.Exchange.Declare(exchange=name, passive=True)))

    async def queue_exists(self, name: str) -> bool | None:
        """Whether the queue exists, or `None` if this user may not ask."""
        # RabbitMQ 4.2.6 and 4.3.0 refuse a passive declare even to a reader.
        exists = _exists(await self.refusal(spec.Queue.Declare(queue=name, passive=True)))
        return _exists(await self.probe_queue(name)) if exists is None else exists

    async def probe_queue(self, name: str) -> Closed | None:
        """Tries a consumer that every queue refuses: a stream for its lack of a prefetch, the others for its offset."""
        return await self.refusal(spec.Basic.Consume(queue=name, arguments={"x-stream-offset": "next"}))

    async def count(self, queue: str) -> int | None:
        """As `Channel.count`, or `None` if there is no such queue."""
        try:
            async with self.spare_channel() as channel:
                return await channel.count(queue)
        except Closed as error:
            if error.code != NOT_FOUND or error.node_down:
                raise
            return None

    async def lock(self, name: str) -> bool:
        """Locks `name` with an exclusive queue until this connection ends, or returns false if another has it.

        A user who may not declare that queue goes on without the lock.
        """
        refusal = await self.refusal(spec.Queue.Declare(queue=f"{name}.lock", exclusive=True))
        if refusal and refusal.code not in (RESOURCE_LOCKED, ACCESS_REFUSED):
            raise refusal
        if not refusal:
            self.locks.add(name)
        return not refusal or refusal.code == ACCESS_REFUSED

    async def close(self) -> None:
        """Closes it in good order if RabbitMQ answers in time, and cuts it otherwise."""
        self.socket.close()
        try:
            # A blocked connection is not read, so no answer would come.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.closed.wait(), 0 if self.blocked_by else CLOSE_TIMEOUT)
        finally:
            self.socket.abort()

    def _release(self, number: int) -> None:
        self._channels.pop(number, None)
        self.socket.buffers.pop(number, None)

    # The socket thread reports through these: see `SocketEvents`.

    def opened(self, frame_max: int, channel_max: int, version: tuple[int, ...]) -> None:
        """Records what the handshake agreed, and wakes whoever waits for it."""
        self.server_version = version
        self.max_payload, self.channel_max = frame_max - OVERHEAD, channel_max
        self._handshake_over.set()

    def received(self, commands: list[Command]) -> None:
        """Passes each command to its channel, unless that channel has been released."""
        for number, method, header in commands:
            if channel := self._channels.get(number):
                channel.received(method, header)

    def blocked(self, reason: str | None) -> None:
        """Records why the server has blocked publishing, or that it no longer does."""
        self.blocked_by = reason

    def ended(self, error: BaseException) -> None:
        """Records the error, ends every channel, and wakes whoever waits on the connection."""
        self.error = error
        for channel in list(self._channels.values()):
            channel.end(Closed(describe(error)))
        self._handshake_over.set()
        self.closed.set()


def _exists(refusal: Closed | None) -> bool | None:
    code = refusal.code if refusal else 0
    return None if code == ACCESS_REFUSED else code != NOT_FOUND
