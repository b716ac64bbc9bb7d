"""A stream as a source. RabbitMQ stores no offsets for AMQP consumers, and their acknowledgements only grant credit."""

import asyncio
from datetime import UTC, datetime

from msgspec.structs import replace

from redrive.brokers.port import Listener
from redrive.brokers.rabbitmq.envelope import FAILURE, stream_offset, unwrap
from redrive.brokers.rabbitmq.past_failures import is_returned
from redrive.brokers.rabbitmq.receiver import ChannelReceiver, Histories, ReceiverContext
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.frames import Content, ack
from redrive.brokers.rabbitmq.wire.properties import read_table
from redrive.brokers.records import Batch, Delivery, History
from redrive.brokers.shared.crash_journal import Position
from redrive.brokers.shared.idle import IdleReceiver
from redrive.brokers.shared.tasks import cancel_and_wait
from redrive.rabbitmq import Queue

_STORE_INTERVAL = 0.02
_STANDBY_INTERVAL = 1.0
# A stream that sends nothing from an offset for this long is taken to end before it.
_END_TIMEOUT = 5.0


async def start_stream(context: ReceiverContext, connection: Connection, queue: Queue) -> "StreamReceiver":
    """Consumes from the journal's position, or from the queue's `start` if the group has none."""
    stored, start = context.journal.position, queue.start
    if stored is None:
        stored = Position(None, [], int(context.settings.clock.wall()), clean=True)
    elif stored.next is None:
        start = datetime.fromtimestamp(stored.since, UTC) if start in ("next", "last") else start
    elif stored.next == 0 or await _reaches(connection, queue.name, stored.next - 1):
        start = min(stored.unfinished, default=stored.next)
    else:
        text = f"{queue.name} ends before its stored offset. Reading it from the start."
        context.settings.health.note(text, warning=True)
        stored, start = Position(None, [], stored.since, clean=True), 0
    context.journal.move_to(replace(stored, clean=False))
    await context.journal.flush()
    await context.channel.consume(queue.name, context.buffer, context.prefetch, arguments={"x-stream-offset": start})
    return StreamReceiver(context, stored)


async def _reaches(connection: Connection, stream: str, offset: int) -> bool:
    """Whether the stream reaches the offset. In one that was made anew, RabbitMQ would silently skip up to there."""
    async with connection.stream_reader(stream, offset, prefetch=1) as next_batch:
        try:
            return bool(await asyncio.wait_for(next_batch(), _END_TIMEOUT))
        except TimeoutError:
            return False


class StreamReceiver(ChannelReceiver):
    """The receiver of a stream. It goes on from `stored`, and keeps the group's position in the journal."""

    def __init__(self, context: ReceiverContext, stored: Position) -> None:
        super().__init__(context)
        self._stored = stored
        self._next = stored.next
        # These were unfinished when the position was stored, and have not yet been delivered again.
        self._owed = set(stored.unfinished)
        # Offsets below this may have been delivered before.
        self._redelivered_below = 0
        self._granted = 0
        self._unstored = False
        self._storing: asyncio.Task[None] | None = None

    def _admit(self, contents: list[Content]) -> tuple[Batch, Histories]:
        deliveries = []
        histories: Histories = []
        for content in contents:
            _, header, raw_body = content
            table, content_type = read_table(header)
            offset = stream_offset(table)
            if not self._received:
                self._begin_at(offset)
            self._received += 1
            if self._next is None or offset >= self._next:
                self._next = offset + 1
            elif offset in self._owed:
                self._owed.remove(offset)
            else:
                continue
            returned = FAILURE in table and is_returned(table, self._shard.layout)
            key, body, headers = unwrap(table, content_type, raw_body, failed=returned)
            delivery = Delivery(self._shard, offset, key, body, headers, len(header) + len(raw_body), content)
            self._unsettled[offset] = delivery
            deliveries.append(delivery)
            if returned or offset < self._redelivered_below:
                histories.append((delivery, History(returned=returned)))
        self._acknowledge_soon([])
        redelivered = [each for each in histories if each[0].position < self._redelivered_below]
        return Batch(deliveries, histories), redelivered

    def _begin_at(self, offset: int) -> None:
        stored = self._stored
        # A process that crashed may have run one prefetch beyond the position that it stored.
        unrecorded = 0 if stored.clean else self._prefetch
        self._redelivered_below = (offset if stored.next is None else stored.next) + unrecorded
        if stored.next is not None and offset > (expected := min(self._owed, default=stored.next)):
            self._owed = {owed for owed in self._owed if owed >= offset}
            text = f"Offsets {expected} to {offset - 1} of {self._shard} are gone: retention removed them unread."
            self._health.note(text, warning=True)

    def _acknowledge_soon(self, finished: list[int]) -> None:
        self._unstored = True
        if not self._channel.error and (self._storing is None or self._storing.done()):
            self._storing = asyncio.create_task(self._store_and_grant())

    async def _flush_settled(self, *, stopping_cleanly: bool) -> None:
        if self._unstored or stopping_cleanly:
            self._store_position(clean=stopping_cleanly)

    async def close(self, *, clean: bool) -> None:
        """Cancels the task that stores the position, and then closes as a queue's receiver does."""
        await cancel_and_wait(self._storing)
        await super().close(clean=clean)

    def _store_position(self, *, clean: bool = False) -> None:
        self._unstored = False
        if not self._channel.error:
            self._journal.move_to(Position(self._next, [*self._unsettled, *self._owed], self._stored.since, clean))

    async def _store_and_grant(self) -> None:
        """Stores the position and then grants credit, so that whatever runs is within one prefetch of that position.

        While an alarm blocks the journal, credit goes ahead, at the price of more repeats after a crash.
        """
        while self._unstored or self._granted < self._received - len(self._unsettled):
            finished = self._received - len(self._unsettled)
            self._store_position()
            await self._journal.flush(while_writable=True)
            if finished > self._granted:
                self._granted = finished
                self._channel.send(ack(self._channel.number, finished, multiple=True))
            await asyncio.sleep(_STORE_INTERVAL)


class StandbyReceiver(IdleReceiver):
    """The receiver of a process that waits while another reads the stream. It ends soon, so as to ask again."""

    def __init__(self, listener: Listener) -> None:
        self._timer = asyncio.get_running_loop().call_later(_STANDBY_INTERVAL, listener.ended)

    async def close(self, *, clean: bool) -> None:
        """Stops waiting."""
        self._timer.cancel()
