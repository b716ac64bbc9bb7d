"""A channel, as the event loop sees it."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pika import spec
from pika.amqp_object import Method

from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, NOT_FOUND, Closed
from redrive.brokers.rabbitmq.wire.frames import CONSUMER_TAG, method_frame
from redrive.brokers.rabbitmq.wire.socket_thread import SocketThread

CLOSE_TIMEOUT = 5.0
_LOWEST_PRIORITY = -(2**31)
_CONFIRMS = (spec.Basic.Ack, spec.Basic.Nack, spec.Basic.Return)


class Channel:
    """One AMQP channel. `release` is called once its number is free again."""

    def __init__(self, socket: SocketThread, number: int, release: Callable[[int], None]) -> None:
        self._socket = socket
        self._release = release
        self.number = number
        # Why the channel is of no more use: it has ended, or RabbitMQ has cancelled its consumer.
        self.error: Closed | None = None
        self.on_confirm: Callable[[Any, bytes], None] = lambda *_: None
        self._on_end: Callable[[], None] = lambda: None
        self._consumer_tags = map(CONSUMER_TAG.format, itertools.count())
        self._consumers: list[str] = []
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._closing = False

    def when_ended(self, callback: Callable[[], None]) -> None:
        """Calls back once the channel has an `error`, which may be at once."""
        self._on_end = callback
        if self.error:
            callback()

    def send(self, data: bytes) -> None:
        """Sends encoded frames, unless the channel is closing."""
        if not self._closing:
            self._socket.send(data)

    def tell(self, method: Method) -> None:
        """Sends a method that has no reply."""
        self.send(method_frame(self.number, method))

    async def call(self, method: Method) -> Any:
        """Returns the broker's reply, or raises `Closed`."""
        if self._closing:
            raise self.error or Closed("the channel is closing")
        self.tell(method)
        self._closing = isinstance(method, spec.Channel.Close)
        self._replies.append(reply := asyncio.get_running_loop().create_future())
        return await reply

    async def count(self, queue: str) -> int:
        """The messages that wait in `queue`, which leaves out those that a consumer holds."""
        return int((await self._inspect(queue)).message_count)

    async def count_consumers(self, queue: str) -> int:
        """The consumers of `queue`, whether active or standing by."""
        return int((await self._inspect(queue)).consumer_count)

    async def _inspect(self, queue: str) -> Any:
        try:
            return await self.call(spec.Queue.Declare(queue=queue, passive=True))
        except Closed as error:
            if error.code != ACCESS_REFUSED:
                raise
            advice = "Counting needs a permission on the queue: configure on RabbitMQ 4.2.6 and 4.3.0, any later"
            raise Closed(f"{error}. {advice}", error.code) from None

    async def consume(self, queue: str, buffer: DeliveryBuffer, prefetch: int, **options: Any) -> str:
        """Starts a consumer, and returns its tag. All deliveries on this channel then go to `buffer`."""
        tag = next(self._consumer_tags)
        self._socket.buffers[self.number] = buffer
        await self.call(spec.Basic.Qos(prefetch_count=prefetch))
        await self.call(spec.Basic.Consume(queue=queue, consumer_tag=tag, **options))
        self._consumers.append(tag)
        return tag

    async def cancel(self, tag: str) -> None:
        """Cancels a consumer, which keeps its messages. A quorum queue first stores the consumer's acknowledgements."""
        self._consumers.remove(tag)
        await self.call(spec.Basic.Cancel(tag))

    async def cancel_all(self) -> None:
        """Cancels every consumer on this channel."""
        for tag in list(self._consumers):
            await self.cancel(tag)

    async def wait_for_disk(self, queue: str, buffer: DeliveryBuffer) -> None:
        """Waits until a quorum queue has the acknowledgements sent so far, without cancelling their consumer.

        Once 32 commands wait for the queue's disk, the server's channel keeps further acknowledgements back, and drops
        them if it closes. Adding a consumer and cancelling it both wait for the disk, and so outlast that backlog.
        The added consumer may be given one message, unless the queue has a single active consumer.
        """
        await self.cancel(await self.consume(queue, buffer, 1, arguments={"x-priority": _LOWEST_PRIORITY}))

    async def close(self) -> None:
        """Closes it with no cancel, which would start the next consumer before our messages are back in the queue."""
        with suppress(Closed, TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self.call(spec.Channel.Close(200, "", 0, 0))

    def abandon(self) -> None:
        """Closes it without waiting for the answer."""
        self.tell(spec.Channel.Close(200, "", 0, 0))
        self._closing = True

    def received(self, method: Method, header: bytes) -> None:
        """Takes a method from RabbitMQ, with the header frame of a returned message."""
        if isinstance(method, _CONFIRMS):
            self.on_confirm(method, header)
        elif isinstance(method, spec.Basic.Cancel):
            self.fail(Closed("the queue was deleted, or its node went down", NOT_FOUND))
        elif isinstance(method, spec.Channel.Close):
            self._socket.send(method_frame(self.number, spec.Channel.CloseOk()))  # type: ignore[no-untyped-call]
            self.end(Closed(str(method.reply_text), method.reply_code or 0))
        else:
            if self._replies and not (reply := self._replies.popleft()).done():
                reply.set_result(method)
            if isinstance(method, spec.Channel.CloseOk):
                self.end(Closed("the channel was closed"))

    def fail(self, error: Closed) -> None:
        """Marks the channel as of no more use. It stays open."""
        if self.error is None:
            self.error = error
            self._on_end()

    def end(self, error: Closed) -> None:
        """Notes that the channel has closed, and fails the calls that wait on it."""
        self._closing = True
        self._release(self.number)
        while self._replies:
            if not (reply := self._replies.popleft()).done():
                reply.set_exception(error)
        self.fail(error)
