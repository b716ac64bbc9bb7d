"""What the receivers of queues and of streams share. Each lasts as long as one channel."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from redrive.brokers.port import Listener, Receiver, TransportSettings
from redrive.brokers.rabbitmq.envelope import fingerprint, text_of
from redrive.brokers.rabbitmq.message_ids import message_id
from redrive.brokers.rabbitmq.named_properties import NamedProperties, published_at
from redrive.brokers.rabbitmq.parking.lot import QueueLot
from redrive.brokers.rabbitmq.past_failures import first_routing_key
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import Content, tag_and_flag
from redrive.brokers.records import Batch, Delivery, Envelope, History, Shard
from redrive.brokers.shared.crash_counter import CrashCounter
from redrive.brokers.shared.crash_journal import Journal
from redrive.brokers.shared.tasks import cancel_and_wait
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable

_CLOSE_TIMEOUT = 5.0
WATCH_INTERVAL = 1.0
_STALLED_AFTER_CHECKS = 3
# The most bytes of unfetched messages that a clean stop reads, to clear them of blame.
_MAX_UNFETCHED_SIZE = 2**25

Histories = list[tuple[Delivery, History]]


class QueueShard(Shard):
    """A queue or a stream, for the life of one channel."""

    def __init__(self, layout: Layout, *, retry: bool) -> None:
        queue = layout.retry if retry else layout.source
        super().__init__(queue.name if retry else layout.requested.name, layout.partition, retry=retry)
        self.queue = queue.name
        self.layout = layout
        self.is_stream = queue.type == "stream"
        # The delivery tags that are to be rejected, rather than acknowledged, when they are settled.
        self.to_reject: set[int] = set()

    def message_id(self, delivery: Delivery) -> str:
        offset = delivery.position if self.is_stream else None
        return message_id(delivery.raw, self.layout, has_failed=self.retry, offset=offset)

    def envelope(self, delivery: Delivery) -> Envelope:
        header, routing_key = delivery.raw[1], first_routing_key(delivery.raw, self.layout, has_failed=self.retry)
        return published_at(header), text_of(routing_key), NamedProperties(header)


@dataclass(frozen=True, slots=True)
class ReceiverContext:
    """What a receiver works with. Its channel is already consuming into its buffer."""

    subscription: Subscription
    settings: TransportSettings
    listener: Listener
    shard: QueueShard
    channel: Channel
    buffer: DeliveryBuffer
    prefetch: int
    # How far the prefetch may grow while messages that cannot be finished yet fill it.
    max_prefetch: int
    journal: Journal
    crashes: CrashCounter
    lot: QueueLot | None


class ChannelReceiver(Receiver):
    """A consumer on one channel. A subclass says how a settlement is recorded."""

    def __init__(self, context: ReceiverContext) -> None:
        self._listener = context.listener
        self._health = context.settings.health
        self._clock = context.settings.clock
        self._shard = context.shard
        self._channel = context.channel
        self._buffer = context.buffer
        self._prefetch = context.prefetch
        self._journal = context.journal
        self._crashes = context.crashes
        self._paused = False
        self._received = 0
        # By position, in order.
        self._unsettled: dict[int, Delivery] = {}
        self._watcher = asyncio.create_task(self._watch())
        self._listener.assigned([self._shard], {self._shard: context.lot} if context.lot else None)
        self._channel.when_ended(self._report_end)

    async def fetch(self, count: int, size: int) -> Batch:
        if self._paused or self._channel.error or not self._buffer.count:
            return Batch()
        try:
            contents = await self._buffer.take(count, size)
        except OSError as error:
            text = f"its look-ahead could not be put in a temporary file ({error.strerror}); check TMPDIR"
            self._channel.fail(Closed(text))
            return Batch()
        batch, redelivered = self._admit(contents)
        if redelivered:
            await self._crashes.examine(redelivered)
        if not batch.deliveries:
            self._listener.arrived()  # All of these were finished earlier, but more may be at hand.
        return Batch() if self._channel.error else batch

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        finished = []
        for delivery in deliveries:
            if self._unsettled.pop(delivery.position, None) is not None:
                finished.append(delivery.position)
            if delivery.suspect and not self._channel.error:
                self._crashes.forget(delivery)
        self._acknowledge_soon(finished)

    def annotate(self, delivery: Delivery) -> None:
        self._crashes.annotate(delivery)

    async def flush(self) -> None:
        await self._flush_settled(stopping_cleanly=False)
        await self._journal.flush()

    def pause(self, shard: Shard, paused: bool) -> None:
        # The prefetch then fills. Cancelling instead would start the next consumer while we hold earlier messages.
        self._paused = paused

    async def close(self, *, clean: bool) -> None:
        await cancel_and_wait(self._watcher)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await self._flush_settled(stopping_cleanly=clean)
                if clean:
                    # After a lost channel, another process may have marked these messages already.
                    durably = not self._channel.error
                    self._crashes.release(self._unsettled.values(), await self._unfetched(), durably=durably)
                await self._journal.flush(while_writable=True)
        await self._journal.stop_writing()
        self._unsettled.clear()
        await self._channel.close()

    @abstractmethod
    def _admit(self, contents: list[Content]) -> tuple[Batch, Histories]:
        """Makes deliveries of the messages. The second result has those that some process has had before."""

    @abstractmethod
    def _acknowledge_soon(self, finished: list[int]) -> None:
        """Arranges for these positions to be recorded as settled."""

    @abstractmethod
    async def _flush_settled(self, *, stopping_cleanly: bool) -> None:
        """Gives every settlement to RabbitMQ or to the journal."""

    async def _adjust_prefetch(self) -> None:
        """Lets a subclass change its prefetch. It is called once a second."""

    async def _unfetched(self) -> list[bytes]:
        """The fingerprints of the first deliveries in the buffer. A redelivered message keeps the mark that it has."""
        try:
            contents = await self._buffer.take(self._prefetch, _MAX_UNFETCHED_SIZE)
        except OSError:
            return []
        return [fingerprint(content) for content in contents if not tag_and_flag(content[0])[1]]

    def _report_end(self) -> None:
        self._listener.ended(BrokerUnreachable(f"Not consuming {self._shard}: {self._channel.error}."))

    async def _watch(self) -> None:
        """Reports a prefetch that stays full of failing messages."""
        subject, checks = f"The full prefetch of {self._shard}", 0
        try:
            while True:
                received = self._received
                await asyncio.sleep(WATCH_INTERVAL)
                await self._adjust_prefetch()
                stalled = len(self._unsettled) >= self._prefetch and self._received == received
                checks = checks + 1 if stalled else 0
                if not stalled:
                    self._health.clear(subject)
                elif checks >= _STALLED_AFTER_CHECKS and any(held.tries.failed for held in self._unsettled.values()):
                    text = (
                        f"{self._shard} is held up: its look-ahead is full, with {self._prefetch} messages that are "
                        "failing or queued behind one that is. Raise the option prefetch to let other keys pass."
                    )
                    self._health.report(subject, text, "notice")
        finally:
            self._health.clear(subject)
