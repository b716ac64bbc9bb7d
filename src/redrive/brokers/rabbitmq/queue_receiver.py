"""The receiver of a quorum or classic queue: when it acknowledges, and how its prefetch grows."""

import asyncio
from contextlib import suppress

from pika import spec

from redrive.brokers.rabbitmq.acks import Acks
from redrive.brokers.rabbitmq.envelope import DEATHS, FAILURE, unwrap
from redrive.brokers.rabbitmq.failures import retry_record
from redrive.brokers.rabbitmq.past_failures import is_returned
from redrive.brokers.rabbitmq.receiver import WATCH_INTERVAL, ChannelReceiver, Histories, ReceiverContext
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import Content, ack, tag_and_flag
from redrive.brokers.rabbitmq.wire.properties import read_table
from redrive.brokers.records import Batch, Delivery, History

MAX_PREFETCH = 65_535
# Settlements within this time go in one batch.
_ACK_DELAY = 0.005
# This many messages that fail with none settled between show that the consumer is stuck, and not merely slow.
_STUCK_AFTER_FAILURES = 5
# RabbitMQ's channel keeps acknowledgements back once this many wait for a quorum queue's disk.
_MOST_PENDING_ACKS = 32
_ACK_SIZE = len(ack(1, 1))


class QueueReceiver(ChannelReceiver):
    """The receiver of a quorum or classic queue. `may_count` says whether this user may count its messages."""

    def __init__(self, context: ReceiverContext, *, auto_ack: bool, may_count: bool) -> None:
        super().__init__(context)
        self._source = context.subscription.name
        self._auto_ack = auto_ack
        self._may_count = may_count
        self._first_prefetch = context.prefetch
        self._max_prefetch = context.max_prefetch
        # The consumers that were added to raise the prefetch.
        self._extra_consumers: list[str] = []
        # The positions of the unsettled messages that have failed, and how many have since the last settlement.
        self._failing: set[int] = set()
        self._failures_in_a_row = 0
        self._acks = Acks(self._channel.number, context.prefetch, self._shard.to_reject)
        self._timer: asyncio.TimerHandle | None = None
        self._unflushed = False
        self._acks_since_disk_wait = 0
        layout, retry = self._shard.layout, self._shard.retry
        self._may_be_quorum = (layout.retry if retry else layout.source).type != "classic"
        self._is_single_active = not retry and layout.has_one_consumer
        self._is_ordered = not retry and context.subscription.order != "none"
        self._lot = context.lot
        # A channel may answer two calls in either order.
        self._calling = asyncio.Lock()

    def annotate(self, delivery: Delivery) -> None:
        """Also counts the failure, since failing messages may call for a longer prefetch."""
        super().annotate(delivery)
        if not delivery.suspect and delivery.position not in self._failing:
            self._failing.add(delivery.position)
            self._failures_in_a_row += 1

    def _admit(self, contents: list[Content]) -> tuple[Batch, Histories]:
        shard, unsettled, retry = self._shard, self._unsettled, self._shard.retry
        deliveries: list[Delivery] = []
        histories: Histories = []
        redelivered: Histories = []
        for content in contents:
            method, header, raw_body = content
            tag, again = tag_and_flag(method)
            table, content_type = read_table(header)
            returned = (FAILURE in table or DEATHS in table) and not retry and is_returned(table, shard.layout)
            key, body, headers = unwrap(table, content_type, raw_body, failed=retry or (returned and FAILURE in table))
            delivery = unsettled[tag] = Delivery(shard, tag, key, body, headers, len(header) + len(raw_body), content)
            deliveries.append(delivery)
            if retry or again or returned:
                record = retry_record(table, self._source, self._clock.wall()) if retry else None
                histories.append((delivery, History(record, returned=returned)))
                if again:
                    redelivered.append(histories[-1])
        self._received += len(contents)
        return Batch(deliveries, histories), redelivered

    def _acknowledge_soon(self, finished: list[int]) -> None:
        if self._failing:
            self._failing.difference_update(finished)
            self._failures_in_a_row = 0
        if self._auto_ack:
            return
        self._acks.finished += finished
        if len(self._acks.finished) * 4 >= self._first_prefetch:
            self._acknowledge()
        elif self._acks.finished and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_ACK_DELAY, self._acknowledge)

    def _acknowledge(self, *, everything: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        if data := self._acks.due(self._unsettled, self._clock.now(), everything=everything):
            self._channel.send(data)
            self._unflushed = True
            self._acks_since_disk_wait += len(data) // _ACK_SIZE
        waits = self._acks.waiting and not self._channel.error
        self._timer = asyncio.get_running_loop().call_later(_ACK_DELAY, self._acknowledge) if waits else None

    async def _flush_settled(self, *, stopping_cleanly: bool) -> None:
        self._acknowledge(everything=True)
        async with self._calling:
            unflushed, self._unflushed = self._unflushed, False
            if unflushed or (stopping_cleanly and self._received):
                with suppress(Closed):
                    await self._wait_for_acks(stopping=stopping_cleanly)

    async def _wait_for_acks(self, *, stopping: bool) -> None:
        """Makes the surest call that keeps the queue's order, since acknowledgements have no reply of their own."""
        # Suspects run one at a time, with a flush after each, so the disk is waited for only when it can matter.
        if not self._may_be_quorum or (not stopping and self._acks_since_disk_wait < _MOST_PENDING_ACKS):
            await self._follow_acks()
            return
        self._acks_since_disk_wait = 0
        if self._is_single_active:
            await self._channel.wait_for_disk(self._shard.queue, self._buffer)
        elif self._lot:
            # A second consumer could take a message out of turn here, and a cancel could start a standby too early.
            # But a node's quorum queues share one write-ahead log, so waiting for the lot's serves as well.
            await self._follow_acks()
            await self._lot.wait_for_disk()
            await self._follow_acks()
        elif stopping and not self._is_ordered:
            await self._channel.cancel_all()
        else:
            await self._follow_acks()

    async def _follow_acks(self) -> None:
        """Makes a call that is answered behind the acknowledgements, except those kept back for a slow disk."""
        if self._may_count:
            await self._channel.count(self._shard.queue)
        else:
            # A refused count would close the channel. This call goes only as far as the channel, not to the queue.
            await self._channel.call(spec.Basic.Qos())

    async def _adjust_prefetch(self) -> None:
        """Doubles a prefetch that is full of waiting messages, so that others can pass them.

        A consumer's prefetch is fixed, so this adds another consumer to the channel.
        """
        extra = min(self._prefetch, MAX_PREFETCH, self._max_prefetch - self._prefetch)
        async with self._calling:
            with suppress(Closed):
                if extra > 0 and self._is_blocked():
                    self._extra_consumers.append(await self._channel.consume(self._shard.queue, self._buffer, extra))
                    self._prefetch = self._acks.prefetch = self._prefetch + extra
                elif self._extra_consumers and not self._shard.retry and len(self._failing) < _STUCK_AFTER_FAILURES:
                    # A long prefetch would take more than this process's share of the work.
                    self._prefetch = self._acks.prefetch = self._first_prefetch
                    while self._extra_consumers:
                        await self._channel.cancel(self._extra_consumers.pop())

    def _is_blocked(self) -> bool:
        """Whether the prefetch is taken up by retries that are not yet due, or by failing messages."""
        if self._shard.retry:
            soon = self._clock.wall() + WATCH_INTERVAL
            return sum(held.due > soon for held in self._unsettled.values()) > self._prefetch - self._first_prefetch / 2
        is_stuck = self._failures_in_a_row >= _STUCK_AFTER_FAILURES and len(self._unsettled) >= self._prefetch
        return is_stuck or len(self._failing) > self._prefetch - self._first_prefetch / 2
