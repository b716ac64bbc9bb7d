"""The consumer of a lot's queue, which holds any number of messages unacknowledged."""

import asyncio
from collections.abc import Collection

from pika import spec

from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import Content, ack, tag_and_flag

# The largest prefetch that AMQP can express.
PAGE = 65_535
_BATCH_SIZE = 4 * 2**20


class LotConsumer:
    """The consumer of a lot's queue. As a single active consumer, it gets either all of the messages or none."""

    def __init__(self, connection: Connection, channel: Channel, queue: str) -> None:
        self.channel = channel
        self.queue = queue
        self._connection = connection
        self._arrived = asyncio.Event()
        self._buffer = DeliveryBuffer(self._arrived.set)
        self._consumer_tag = ""
        self._pages = 0
        # The delivery tags that count against the current consumer's prefetch.
        self._page: set[int] = set()
        self._turning_page = asyncio.Lock()
        channel.when_ended(self._arrived.set)

    async def start(self) -> None:
        """Joins the line of consumers, or takes the place of our own full one.

        The higher priority puts the new consumer ahead of every standby. The cancelled one keeps its messages.
        """
        full, arguments = self._consumer_tag, {"x-priority": self._pages}
        self._consumer_tag = await self.channel.consume(self.queue, self._buffer, PAGE, arguments=arguments)
        self._pages += 1
        self._page.clear()
        if full:
            await self.channel.cancel(full)

    async def next_batch(self) -> list[Content]:
        """Waits for deliveries. Raises `Closed` when the channel ends, or `OSError` if the disk fails."""
        if len(self._page) >= PAGE:
            async with self._turning_page:
                await self.start()
        while not self.channel.error:
            self._arrived.clear()
            if batch := await self._buffer.take(1000, _BATCH_SIZE):
                self._page.update(tag_and_flag(content[0])[0] for content in batch)
                return batch
            await self._arrived.wait()
        raise self.channel.error

    async def acknowledge(self, tags: Collection[int]) -> None:
        """Removes these messages from the queue, in order."""
        # New credit for a consumer that is being cancelled could have messages delivered out of order.
        async with self._turning_page:
            self._page.difference_update(tags)
            self.channel.send(b"".join([ack(self.channel.number, tag) for tag in tags]))

    async def wait_for_disk(self) -> None:
        """As `Channel.wait_for_disk`, for the lot's queue."""
        async with self._turning_page:
            await self.channel.wait_for_disk(self.queue, self._buffer)

    async def requeue_if_drained(self, tag: int) -> bool:
        """Returns that message to the queue if no other waits there. It then comes back behind all the others."""
        try:
            found = await self._connection.call(spec.Queue.Declare(queue=self.queue, passive=True))
        except Closed:
            return False
        # A queue whose leader is slow to answer is reported as having neither messages nor consumers.
        if found.message_count or not found.consumer_count:
            return False
        self._page.discard(tag)
        self.channel.tell(spec.Basic.Nack(tag, requeue=True))
        return True
