"""A channel, as the event loop sees it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pika import spec
from pika.amqp_object import Method
from pika.frame import Method as MethodFrame

from redrive.brokers.rabbitmq.wire.frames import CONSUMER_TAG, Content, decode_method
from redrive.brokers.rabbitmq.wire.inbox import Inbox

if TYPE_CHECKING:
    from redrive.brokers.rabbitmq.wire.connection import Connection

ACCESS_REFUSED = 403
NOT_FOUND = 404
RESOURCE_LOCKED = 405
PRECONDITION_FAILED = 406

CLOSE_TIMEOUT = 5.0
_NOT_REPLIES = (spec.Basic.Ack, spec.Basic.Nack, spec.Basic.Return)


class Closed(Exception):
    """The channel has ended. `code` is the broker's reply code, or 0 if it did not close this one channel."""

    def __init__(self, text: str, code: int = 0) -> None:
        super().__init__(text)
        self.code = code

    @property
    def node_down(self) -> bool:
        """A classic queue whose node is down is "not found" too, but will be back."""
        return "is down or inaccessible" in str(self)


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
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self.call(spec.Channel.Close(200, "", 0, 0))

    def abandon(self) -> None:
        """Closes it without waiting for the answer."""
        self.tell(spec.Channel.Close(200, "", 0, 0))
        self._closing = True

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
