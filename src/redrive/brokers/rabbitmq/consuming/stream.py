"""A stream as a source. RabbitMQ stores no offsets for AMQP consumers, and their acknowledgements only grant credit."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

from redrive.brokers.rabbitmq.consuming.journal import Journal, Position
from redrive.brokers.rabbitmq.consuming.session import Session
from redrive.brokers.rabbitmq.formats.envelope import STREAM_OFFSET
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.frames import Content, ack
from redrive.brokers.rabbitmq.wire.inbox import Inbox
from redrive.brokers.rabbitmq.wire.link import stop
from redrive.brokers.rabbitmq.wire.properties import read_table
from redrive.brokers.records import Delivery
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health

_STORE_INTERVAL = 0.02
_END_PATIENCE = 5.0


class StreamSession(Session):
    def __init__(
        self, queue: Queue, channel: Channel, prefetch: int, inbox: Inbox, journal: Journal, health: Health
    ) -> None:
        super().__init__(queue.name, channel, prefetch, inbox, retry=False)
        self._start = queue.start
        self._journal = journal
        self._health = health
        self._next: int | None = None
        self._since = int(time.time())
        # Unfinished when the position was stored, and not yet delivered again.
        self._owed: set[int] = set()
        # Offsets below this may have run in a process that then crashed.
        self._doubtful_below = 0
        self._expected: int | None = None
        self._granted = 0
        self._clean = False
        self._storer: asyncio.Task[None] | None = None

    async def begin(self, connection: Connection) -> None:
        await self._journal.catch_up()
        stored = self._journal.position
        start = await self._resume(connection, stored) if stored else self._start
        self._store()
        await self._journal.flush()
        await self.channel.consume(self.source, self.inbox, self.prefetch, arguments={"x-stream-offset": start})

    def admit(self, contents: list[Content]) -> tuple[list[Delivery], list[Delivery]]:
        deliveries = []
        for content in contents:
            table, content_type = read_table(content[1])
            offset = int.from_bytes(table[STREAM_OFFSET][1:])
            if not self.received:
                self._first_seen(offset)
            self.received += 1
            if self._next is None or offset >= self._next:
                self._next = offset + 1
            elif offset in self._owed:
                self._owed.remove(offset)
            else:
                continue
            deliveries.append(self._deliver(content, offset, table, content_type))
        self.acknowledge_soon()
        return deliveries, [delivery for delivery in deliveries if delivery.position < self._doubtful_below]

    def finish(self, position: int) -> None:
        self.unsettled.pop(position, None)

    def acknowledge_soon(self) -> None:
        self._unflushed = True
        if not self.channel.error and (self._storer is None or self._storer.done()):
            self._storer = asyncio.create_task(self._store_and_grant())

    async def flush(self) -> None:
        if self._unflushed:
            self._store()
        await self._journal.flush()

    async def leave(self, *, clean: bool) -> None:
        self._clean = self._unflushed = clean
        await self.flush()

    async def close(self) -> None:
        await stop(self._storer)
        self._journal.disown_position()
        await super().close()

    async def _resume(self, connection: Connection, stored: Position) -> str | int | datetime:
        self._since = stored.since
        if stored.next is None:
            self._doubtful_below = 0 if stored.clean else -1
            return datetime.fromtimestamp(stored.since, UTC) if self._start in ("next", "last") else self._start
        if not await self._reaches(connection, stored.next - 1):
            self._health.note(f"{self.source} ends before its stored offset. Reading it from the start.", warning=True)
            return 0
        self._next, self._owed = stored.next, set(stored.unfinished)
        self._doubtful_below = stored.next + (0 if stored.clean else self.prefetch)
        self._expected = min(self._owed, default=stored.next)
        return self._expected

    async def _reaches(self, connection: Connection, offset: int) -> bool:
        """In a stream that was made anew, RabbitMQ would silently skip every message up to the old offset."""
        async with connection.spare_channel() as channel:
            arrived = asyncio.Event()
            await channel.consume(self.source, Inbox(arrived.set), 1, arguments={"x-stream-offset": offset})
            with suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), _END_PATIENCE)
            if channel.error:
                raise channel.error
            return arrived.is_set()

    def _first_seen(self, offset: int) -> None:
        if self._doubtful_below < 0:
            self._doubtful_below = offset + self.prefetch
        if self._expected is not None and offset > self._expected:
            self._owed = {owed for owed in self._owed if owed >= offset}
            text = f"Offsets {self._expected} to {offset - 1} of {self.source} are gone: retention removed them unread."
            self._health.note(text, warning=True)

    def _store(self) -> None:
        self._unflushed = False
        if not self.channel.error:
            self._journal.move_to(Position(self._next, [*self.unsettled, *self._owed], self._since, self._clean))

    async def _store_and_grant(self) -> None:
        """Credit follows the stored position, so that whatever runs is within one prefetch of it.

        Storing it is a publish. While that is blocked, credit goes ahead, at the price of more repeats after a crash.
        """
        while self._unflushed or self._granted < self.received - len(self.unsettled):
            finished = self.received - len(self.unsettled)
            self._store()
            await self._journal.flush_while_writable()
            if finished > self._granted:
                self._granted = finished
                self.channel.send(ack(self.channel.number, finished, multiple=True))
            await asyncio.sleep(_STORE_INTERVAL)
