"""One pass over a queue. AMQP has no peek, so this takes every message unacknowledged and returns them in order."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence

from pika import spec

from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.frames import Content, ack, tag_and_flag
from redrive.brokers.rabbitmq.wire.properties import read_table
from redrive.brokers.shared.tasks import mark_as_seen

_PAGE = 1000
_BATCH_SIZE = 4 * 2**20
_POLL_INTERVAL = 0.02
_QUIET_TIMEOUT = 2.0

# Puts copies at the back of the queue, and says whether it could.
Renew = Callable[[Sequence[Content]], Awaitable[bool]]


class QueueScan:
    """One pass over the first `total` messages of a queue.

    Each page has a consumer of its own, cancelled once it is full, so the broker sends no more than we ask for.
    It arrives while the page before it is being worked on.

    A quorum queue counts each return, and deletes a message at its delivery limit. So where that limit may be low, a
    scan that finds the first message counted does not return them: it calls `renew` for them all, in order.
    """

    def __init__(self, channel: Channel, queue: str, total: int, renew: Renew | None) -> None:
        self._channel = channel
        self.queue = queue
        self._renew = renew
        self._buffer = DeliveryBuffer(lambda: None)
        self._total = total
        self._fetching: asyncio.Task[None] | None = None
        self._taken = 0
        # Unacknowledged: the latest batch by tag, the last tag of each earlier one, and how many those hold.
        self._batch: dict[int, Content] = {}
        self._last_tags: list[int] = []
        self._kept = 0
        self._has_removed = False

    async def next_batch(self) -> dict[int, Content]:
        """The next messages by delivery tag, or none at the end."""
        await self._leave_batch()
        self._fetch_ahead()
        await self._wait_for_page()
        contents = await self._buffer.take(_PAGE, _BATCH_SIZE)
        if contents and not self._taken and not _is_counted(contents[0]):
            self._renew = None
        self._batch = dict(enumerate(contents, self._taken + 1))
        self._taken += len(contents)
        self._fetch_ahead()
        return dict(self._batch)

    async def remove(self, tags: Collection[int]) -> None:
        """Deletes these messages of the latest batch."""
        for tag in tags:
            del self._batch[tag]
        self._has_removed = True
        number, last = self._channel.number, max(tags)
        if not self._kept and last < next(iter(self._batch), last + 1):
            self._channel.send(ack(number, last, multiple=True))
        else:
            self._channel.send(b"".join([ack(number, tag) for tag in tags]))
        await self._wait_for_page()
        # Acknowledgements have no reply, but the channel answers this call after it has taken them.
        await self._channel.count(self.queue)

    async def requeue(self) -> None:
        """Returns the messages that were not removed to the queue, in order."""
        # After an earlier scan, a quorum queue would put a part behind the rest. So this reads to the end first.
        while await self.next_batch():
            pass
        if self._has_removed:
            await self._channel.wait_for_disk(self.queue, self._buffer)
        for last in self._last_tags:
            self._channel.tell(spec.Basic.Nack(last, multiple=True, requeue=True))
            await self._channel.count(self.queue)
        # The next scan must find them there. Someone else's consumer may have taken some.
        for _ in range(round(_QUIET_TIMEOUT / _POLL_INTERVAL)):
            if not self._kept or await self._channel.count(self.queue) >= self._kept:
                break
            await asyncio.sleep(_POLL_INTERVAL)

    async def _leave_batch(self) -> None:
        if self._batch and self._renew:
            if await self._renew(list(self._batch.values())):
                await self.remove(list(self._batch))
            else:
                self._renew = None
        if self._batch:
            self._last_tags.append(max(self._batch))
            self._kept += len(self._batch)
            self._batch = {}

    def _fetch_ahead(self) -> None:
        if not self._fetching and not self._buffer.count and self._taken < self._total:
            self._fetching = asyncio.create_task(self._fetch_page(min(_PAGE, self._total - self._taken)))
            # If the connection is lost, nobody may be left to wait for it.
            self._fetching.add_done_callback(mark_as_seen)

    async def _wait_for_page(self) -> None:
        """Waits for the page that is being fetched, since a channel may answer two calls in either order."""
        if self._fetching:
            await asyncio.shield(self._fetching)
            self._fetching = None

    async def _fetch_page(self, count: int) -> None:
        channel = self._channel
        tag = await channel.consume(self.queue, self._buffer, count)
        had, quiet = 0, 0.0
        try:
            while self._buffer.count < count:
                await asyncio.sleep(_POLL_INTERVAL / 10)
                had, quiet = self._buffer.count, quiet + _POLL_INTERVAL / 10 if self._buffer.count == had else 0
                if channel.error:
                    raise channel.error
                # Some have expired, or gone to another consumer, since we counted.
                if quiet > _QUIET_TIMEOUT and not await channel.count(self.queue):
                    self._total = self._taken + self._buffer.count
                    break
        finally:
            await channel.cancel(tag)


def _is_counted(content: Content) -> bool:
    return tag_and_flag(content[0])[1] and b"x-delivery-count" in read_table(content[1])[0]
