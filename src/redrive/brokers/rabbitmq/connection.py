"""A connection and its channels, as the event loop sees them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import pika
from pika import spec
from pika.amqp_object import Method
from pika.frame import Method as MethodFrame

from redrive.brokers.rabbitmq.diagnosis import describe
from redrive.brokers.rabbitmq.frames import CONSUMER_TAG, OVERHEAD, Content, decode_method
from redrive.brokers.rabbitmq.inbox import Inbox
from redrive.brokers.rabbitmq.wire import Wire

ACCESS_REFUSED = 403
NOT_FOUND = 404
RESOURCE_LOCKED = 405
PRECONDITION_FAILED = 406

_CLOSE_TIMEOUT = 5.0
_NOT_REPLIES = (spec.Basic.Ack, spec.Basic.Nack, spec.Basic.Return)


class Closed(Exception):
    """The channel has ended. `code` is the broker's reply code, or 0 if it did not close this one channel."""

    def __init__(self, text: str, code: int = 0) -> None:
        super().__init__(text)
        self.code = code


class Channel:
    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection = connection
        self.number = number
        # Why it is of no more use. That includes the broker's cancelling its consumer.
        self.error: Closed | None = None
        self.on_end: Callable[[], None] = lambda: None
        self.on_confirm: Callable[[Any, Content], None] = lambda *_: None
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._closing = False

    def send(self, data: bytes) -> None:
        if not self._closing:
            self.connection.wire.send(data)

    def tell(self, method: Method) -> None:
        self.send(MethodFrame(self.number, method).marshal())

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
        return int((await self.call(spec.Queue.Declare(queue=queue, passive=True))).message_count)

    async def consume(self, queue: str, inbox: Inbox, prefetch: int, tag: str = CONSUMER_TAG, **options: Any) -> None:
        self.connection.wire.inboxes[self.number] = inbox
        await self.call(spec.Basic.Qos(prefetch_count=prefetch))
        await self.call(spec.Basic.Consume(queue=queue, consumer_tag=tag, **options))

    async def close(self) -> None:
        """Sends no cancel first: that would start the next consumer before our messages are back in the queue."""
        with suppress(Closed, TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await self.call(spec.Channel.Close(200, "", 0, 0))

    def received(self, content: Content) -> None:
        method: Any = decode_method(content[0])
        if isinstance(method, _NOT_REPLIES):
            self.on_confirm(method, content)
        elif isinstance(method, spec.Basic.Cancel):
            self.fail(Closed("the queue was deleted, or its node went down", NOT_FOUND))
        elif isinstance(method, spec.Channel.Close):
            self.connection.wire.send(MethodFrame(self.number, spec.methods[spec.Channel.CloseOk.INDEX]()).marshal())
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
        self.connection.forget(self)
        while self._replies:
            if not (reply := self._replies.popleft()).done():
                reply.set_exception(error)
        self.fail(error)


class Connection:
    def __init__(self, parameters: pika.ConnectionParameters) -> None:
        # The largest payload of a frame.
        self.room = 0
        self.error: BaseException | None = None
        self.blocked_by: str | None = None
        self.over = asyncio.Event()
        self._settled = asyncio.Event()
        self._channels: dict[int, Channel] = {}
        self._last_number = 0
        self.wire = Wire(parameters, self)

    async def established(self) -> bool:
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            self.wire.abort()
            raise
        return self.error is None

    async def channel(self) -> Channel:
        if self.error:
            raise Closed(describe(self.error))
        # Numbers go round, so that a late frame for a closed channel meets no new one.
        for _ in range(self._channel_max):
            number = self._last_number = self._last_number % self._channel_max + 1
            if number not in self._channels:
                channel = self._channels[number] = Channel(self, number)
                await channel.call(spec.Channel.Open())
                return channel
        raise Closed(f"all {self._channel_max} channels are in use")

    @asynccontextmanager
    async def spare_channel(self) -> AsyncIterator[Channel]:
        """For calls that may fail, since a failure closes the channel."""
        channel = await self.channel()
        try:
            yield channel
        finally:
            await channel.close()

    async def lock(self, name: str) -> bool:
        """Claims `name` until this connection ends; false if another has it. One who may not declare it goes on."""
        try:
            async with self.spare_channel() as channel:
                await channel.call(spec.Queue.Declare(queue=name, exclusive=True))
        except Closed as error:
            if error.code not in (RESOURCE_LOCKED, ACCESS_REFUSED):
                raise
            return error.code == ACCESS_REFUSED
        return True

    async def close(self) -> None:
        self.wire.close()
        try:
            # A blocked connection is not read, so no answer would come.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.over.wait(), 0 if self.blocked_by else _CLOSE_TIMEOUT)
        finally:
            self.wire.abort()

    def forget(self, channel: Channel) -> None:
        self._channels.pop(channel.number, None)
        self.wire.inboxes.pop(channel.number, None)

    def opened(self, frame_max: int, channel_max: int) -> None:
        self.room, self._channel_max = frame_max - OVERHEAD, channel_max
        self._settled.set()

    def received(self, frames: list[tuple[int, Content]]) -> None:
        for number, content in frames:
            if channel := self._channels.get(number):
                channel.received(content)

    def blocked(self, reason: str | None) -> None:
        self.blocked_by = reason

    def ended(self, error: BaseException) -> None:
        self.error = error
        for channel in list(self._channels.values()):
            channel.end(Closed(describe(error)))
        self._settled.set()
        self.over.set()
