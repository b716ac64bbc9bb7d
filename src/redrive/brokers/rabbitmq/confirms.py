"""Pipelined, confirmed publishing to one exchange. It has a channel of its own, since an error closes a channel."""

import asyncio
import math
import re
from collections import deque
from itertools import takewhile
from typing import Any

from msgspec import Struct
from pika import spec

from redrive.brokers.rabbitmq.wire import frames
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, Closed
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.shared.tasks import cancel_and_wait
from redrive.errors import PublishError, PublishRefused, PublishTimedOut, TooLarge, Unroutable

_SIZE_LIMIT = re.compile(r"larger than (?:configured )?max size (\d+)")
# The messages that may be sent and not yet confirmed. This bounds the duplicates after a lost connection.
_WINDOW = 10_000
# The bytes of their bodies. This bounds memory, since what is sent is a copy.
_WINDOW_SIZE = 8 * 2**20


class _Outgoing(Struct, gc=False):
    """One message, from its publish to its confirm."""

    routing_key: str | bytes
    properties: bytes
    body: bytes
    # Occurs in the properties of this message alone, and so identifies it when it is returned.
    token: bytes
    future: asyncio.Future[None]
    deadline: float
    returned: bool = False
    # The bytes of body that were sent before it.
    offset: int = 0


class ExchangePublisher:
    """Sends messages in order, matches confirms to them, and sends the unconfirmed again on a new channel."""

    def __init__(self, connection: RecoveringConnection, exchange: str, *, confirm: bool) -> None:
        self._connection = connection
        self._exchange = exchange
        self._confirm = confirm
        self._waiting: deque[_Outgoing] = deque()
        self._unconfirmed: dict[int, _Outgoing] = {}
        self._size_limit = math.inf
        # The numbers of the last message sent, confirmed along with all before it, and returned, on this channel.
        self._sent = self._confirmed = self._returned = 0
        self._sent_size = 0
        self._work = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.create_task(self._run())

    @property
    def busy(self) -> bool:
        """Whether any message waits to be sent or confirmed."""
        return bool(self._waiting or self._unconfirmed)

    def add(
        self, routing_key: str | bytes, properties: bytes, body: bytes, token: bytes, deadline: float
    ) -> asyncio.Future[None]:
        """Queues a message behind those added before it. The future ends with its confirm."""
        if not self._waiting:
            self._work.set()
        future: asyncio.Future[None] = self._loop.create_future()
        self._waiting.append(_Outgoing(routing_key, properties, body, token, future, deadline))
        return future

    def expire(self, now: float, why: str) -> None:
        """Fails the messages whose deadline has passed, and sends what an alarm held back."""
        late = list(takewhile(lambda number: self._unconfirmed[number].deadline <= now, self._unconfirmed))
        expired = [self._unconfirmed.pop(number) for number in late]
        while self._waiting and self._waiting[0].deadline <= now:
            expired.append(self._waiting.popleft())
        for outgoing in expired:
            self._fail(outgoing, PublishTimedOut, f"was not confirmed in time, and may yet be stored. {why}".strip())
        self._work.set()

    def retire(self) -> None:
        """Gives up the channel of a publisher that is not busy."""
        self._task.cancel()

    async def close(self) -> None:
        """Fails every message that is not yet confirmed."""
        await cancel_and_wait(self._task)
        self.expire(math.inf, "The app has stopped.")

    async def _run(self) -> None:
        while True:
            while not self._waiting:
                self._work.clear()
                await self._work.wait()
            try:
                connection = await self._connection.connected()
                channel = await connection.channel()
                try:
                    await self._serve(connection, channel)
                finally:
                    channel.abandon()
            except Closed as error:
                self._recover(error)
                if self._waiting:
                    await asyncio.sleep(0.1)

    async def _serve(self, connection: Connection, channel: Channel) -> None:
        channel.when_ended(self._work.set)
        channel.on_confirm = self._on_confirm
        self._sent = self._confirmed = self._returned = self._sent_size = 0
        if self._confirm:
            await channel.call(spec.Confirm.Select())
        while not channel.error:
            self._work.clear()
            if not connection.blocked_by:
                self._send(channel, connection.max_payload)
            if not self._confirm and (self._sent >= _WINDOW or self._sent_size >= _WINDOW_SIZE):
                # With no confirms, only a call's reply shows that RabbitMQ keeps up.
                await channel.call(spec.Basic.Qos())
                self._sent = self._sent_size = 0
                self._work.set()
            await self._work.wait()
        raise channel.error

    def _send(self, channel: Channel, max_payload: int) -> None:
        pieces: list[bytes] = []
        routing_key, opening = None, b""
        waiting, unconfirmed = self._waiting, self._unconfirmed
        oldest = next(iter(unconfirmed.values()), None)
        full_at = (oldest.offset if oldest else self._sent_size) + _WINDOW_SIZE
        while waiting and len(unconfirmed) < _WINDOW and self._sent_size < full_at:
            outgoing = waiting.popleft()
            if len(outgoing.properties) + frames.PROPERTIES_AT > max_payload:
                self._fail(outgoing, TooLarge, f"has more than the {max_payload} bytes of headers that RabbitMQ takes.")
                continue
            if outgoing.routing_key != routing_key:
                routing_key = outgoing.routing_key
                opening = frames.publish_opening(channel.number, self._exchange, routing_key)
            if len(outgoing.body) > self._size_limit:
                self._fail_as_too_large(outgoing)
                continue
            frames.add_message(pieces, channel.number, opening, outgoing.properties, outgoing.body, max_payload)
            self._sent += 1
            outgoing.offset = self._sent_size
            self._sent_size += len(outgoing.body)
            if self._confirm:
                unconfirmed[self._sent] = outgoing
            elif not outgoing.future.done():
                outgoing.future.set_result(None)
        if pieces:
            channel.send(b"".join(pieces))

    def _on_confirm(self, method: Any, header: bytes) -> None:
        if isinstance(method, spec.Basic.Return):
            self._mark_returned(header)
            return
        first = last = method.delivery_tag
        if method.multiple:
            first, self._confirmed = self._confirmed + 1, max(self._confirmed, last)
        refused = isinstance(method, spec.Basic.Nack)
        for number in range(first, last + 1):
            if (outgoing := self._unconfirmed.pop(number, None)) is None:
                continue
            if outgoing.returned:
                self._fail(outgoing, Unroutable, "would reach no queue. Start its consumer, or apply its topology.")
            elif refused:
                self._fail(outgoing, PublishRefused, "was refused: a queue is full, or its node is down.")
            elif not outgoing.future.done():
                outgoing.future.set_result(None)
        if self._waiting:
            self._work.set()

    def _mark_returned(self, header: bytes) -> None:
        # Returns come in the order of publishing, each before its confirm.
        for number in range(max(self._returned, self._confirmed) + 1, self._sent + 1):
            if (outgoing := self._unconfirmed.get(number)) and outgoing.token in header:
                outgoing.returned, self._returned = True, number
                return

    def _recover(self, error: Closed) -> None:
        """Queues the unconfirmed messages again, in order, or fails them if RabbitMQ has refused them."""
        self._waiting.extendleft(reversed(self._unconfirmed.values()))
        self._unconfirmed.clear()
        for outgoing in self._waiting:
            outgoing.returned = False
        if limit := _SIZE_LIMIT.search(str(error)):
            self._size_limit = int(limit[1])
        elif error.code in (NOT_FOUND, ACCESS_REFUSED, PRECONDITION_FAILED):
            missing = error.code == NOT_FOUND
            text = "has nowhere to go. Start its consumer, or apply its topology" if missing else "was refused"
            while self._waiting:
                self._fail(self._waiting.popleft(), Unroutable if missing else PublishRefused, f"{text} ({error}).")
        elif not error.code:
            # Another node, or a restarted one, may take more.
            self._size_limit = math.inf

    def _fail_as_too_large(self, outgoing: _Outgoing) -> None:
        size = len(outgoing.body)
        self._fail(outgoing, TooLarge, f"has {size} bytes, and RabbitMQ's max_message_size is {self._size_limit}.")

    def _fail(self, outgoing: _Outgoing, kind: type[PublishError], text: str) -> None:
        key = outgoing.routing_key
        place = f"the queue {key!r}"
        if self._exchange:
            place = repr(self._exchange) + (f" with the routing key {key!r}" if key else "")
        if not outgoing.future.done():
            outgoing.future.set_exception(kind(f"A message for {place} {text}"))
