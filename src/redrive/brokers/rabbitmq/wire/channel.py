"""A channel, as the event loop sees it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pika import spec
from pika.amqp_object import Method

from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, NOT_FOUND, Closed
from redrive.brokers.rabbitmq.wire.frames import CONSUMER_TAG, method_frame
from redrive.brokers.rabbitmq.wire.inbox import Inbox
from redrive.brokers.rabbitmq.wire.transport import Transport

CLOSE_TIMEOUT = 5.0
_CONFIRMS = (spec.Basic.Ack, spec.Basic.Nack, spec.Basic.Return)


class Channel:
    """One AMQP channel. `release` is called once its number is free again."""

    def __init__(self, transport: Transport, number: int, release: Callable[[int], None]) -> None:
        self._transport = transport
        self._release = release
        self.number = number
        # Why the channel is of no more use: it has ended, or RabbitMQ has cancelled its consumer.
        self.error: Closed | None = None
        self.on_end: Callable[[], None] = lambda: None
        self.on_confirm: Callable[[Any, bytes], None] = lambda *_: None
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._closing = False

    def send(self, data: bytes) -> None:
        if not self._closing:
            self._transport.send(data)

    def tell(self, method: Method) -> None:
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
        try:
            return int((await self.call(spec.Queue.Declare(queue=queue, passive=True))).message_count)
        except Closed as error:
            if error.code != ACCESS_REFUSED:
                raise
            advice = "Counting needs a permission on the queue: configure on RabbitMQ 4.2.6 and 4.3.0, any later"
            raise Closed(f"{error}. {advice}", error.code) from None

    async def consume(self, queue: str, inbox: Inbox, prefetch: int, tag: str = CONSUMER_TAG, **options: Any) -> None:
        self._transport.inboxes[self.number] = inbox
        await self.call(spec.Basic.Qos(prefetch_count=prefetch))
        await self.call(spec.Basic.Consume(queue=queue, consumer_tag=tag, **options))

    async def close(self) -> None:
        """Sends no cancel first: that would start the next consumer before our messages are back in the queue."""
        with suppress(Closed, TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self.call(spec.Channel.Close(200, "", 0, 0))

    def abandon(self) -> None:
        """Closes it without waiting for the answer."""
        self.tell(spec.Channel.Close(200, "", 0, 0))
        self._closing = True

    def received(self, method: Method, header: bytes) -> None:
        if isinstance(method, _CONFIRMS):
            self.on_confirm(method, header)
        elif isinstance(method, spec.Basic.Cancel):
            self.fail(Closed("the queue was deleted, or its node went down", NOT_FOUND))
        elif isinstance(method, spec.Channel.Close):
            self._transport.send(method_frame(self.number, spec.Channel.CloseOk()))  # type: ignore[no-untyped-call]
            self.end(Closed(str(method.reply_text), method.reply_code or 0))
        else:
            if self._replies and not (reply := self._replies.popleft()).done():
                reply.set_result(method)
            if isinstance(method, spec.Channel.CloseOk):
                self.end(Closed("the channel was closed"))

    def fail(self, error: Closed) -> None:
        if self.error is None:
            self.error = error
            self.on_end()

    def end(self, error: Closed) -> None:
        self._closing = True
        self._release(self.number)
        while self._replies:
            if not (reply := self._replies.popleft()).done():
                reply.set_exception(error)
        self.fail(error)
