"""Starts the receiver of a source or a retry queue, for the first time or after the last one ended."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial

from pika import spec

from redrive.brokers.port import Listener, Log, Receiver, Store, TransportSettings
from redrive.brokers.rabbitmq.envelope import fingerprint
from redrive.brokers.rabbitmq.parking.lot import QueueLot
from redrive.brokers.rabbitmq.parking.owner import LotOwningReceiver
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.queue_receiver import MAX_PREFETCH, QueueReceiver
from redrive.brokers.rabbitmq.receiver import QueueShard, ReceiverContext
from redrive.brokers.rabbitmq.settings import Options
from redrive.brokers.rabbitmq.stream import StandbyReceiver, start_stream
from redrive.brokers.rabbitmq.topology.check import TopologyCheck
from redrive.brokers.rabbitmq.topology.comparison import is_priority_queue
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import QueueSpec
from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, Closed
from redrive.brokers.shared.crash_counter import CrashCounter
from redrive.brokers.shared.crash_journal import Journal
from redrive.errors import ConfigError, PublishError

_ORDERED_PREFETCH = 10_000
_MIN_PARTITION_PREFETCH = 1000
_MIN_PRIORITY_PREFETCH = 16
# An unordered prefetch may grow this many times over. Far more could outlast the broker's consumer time-out.
_MOST_GROWTH = 16
_JOIN_TIMEOUT = 60.0
# Whoever deleted a queue gets this long to make it again in their own way.
_WAIT_BEFORE_DECLARING = 1.0


class Joiner:
    """Starts one queue's receivers, one after another, and keeps their journal from each to the next.

    `earlier_store` is where the group kept its position in a stream before it moved to `--state`.
    """

    def __init__(
        self,
        layout: Layout,
        settings: TransportSettings,
        options: Options,
        publisher: Publisher,
        journal: Journal,
        earlier_store: Store | None,
        read_lot: Callable[[str, Collection[bytes]], Awaitable[Mapping[bytes, bytes]]],
        *,
        retries: bool,
    ) -> None:
        # The parking lot that this process last owned or stood in line for.
        self.lot: QueueLot | None = None
        self._layout = layout
        self._read_lot = read_lot
        self._publisher = publisher
        self._settings = settings
        self._options = options
        self._journal = journal
        self._earlier_store = earlier_store
        self._retries = retries
        self._queue = layout.retry if retries else layout.source
        self._log = Log.of(layout.subscription, "journal")
        self._crashes = CrashCounter(journal, lambda delivery: fingerprint(delivery.raw), settings)
        self._may_declare = settings.declare and options.declare
        if self._queue.exclusive and not (self._may_declare and self._queue.declare):
            raise ConfigError(
                f"{self._queue.name} is exclusive, so this app must declare it. Let it, or drop exclusive=."
            )

    async def join(self, connection: Connection, listener: Listener, *, again: bool) -> Receiver:
        """Starts a receiver. Raises `Closed` if RabbitMQ refuses, or does not answer."""
        # RabbitMQ would give every process the whole stream. This lock ends together with the consumer's connection.
        if self._queue.type == "stream" and not await connection.lock(self._log.name):
            return StandbyReceiver(listener)
        lot, parks = None if self._retries else self._layout.lot, self._layout.subscription.parks
        if again and self._may_declare:
            await self._declare_again(connection, self._queue)
            if lot and parks:
                await self._declare_again(connection, lot)
        if lot and (parks or await self._uses_optional_lot(connection, lot.name)):
            try:
                return await self._join_with_lot(connection, listener, lot.name)
            except Closed as error:
                if parks or error.code != ACCESS_REFUSED:
                    raise
        return await self._consume(connection, listener, None)

    async def _uses_optional_lot(self, connection: Connection, name: str) -> bool:
        if not await connection.queue_exists(name):
            return False
        if self._layout.subscription.order != "none":
            return True
        # With no order, processes are meant to compete, so only a lot that holds records is worth standing by for.
        try:
            if not await self._read_lot(name, ()):
                return False
        except Closed as error:
            if error.code != ACCESS_REFUSED:
                raise
            return False
        self._settings.health.note(
            f"The queue {name} is left from when this consumer kept order. One process runs what is parked there, and "
            "the others stand by. Once `redrive status` shows nothing parked, restart the processes, and they will "
            "compete.",
            warning=True,
        )
        return True

    async def _join_with_lot(self, connection: Connection, listener: Listener, name: str) -> Receiver:
        lot = self.lot = await QueueLot.join(connection, self._publisher, name)
        receiver = LotOwningReceiver(self._queue.name, lot, listener, partial(self._consume, connection, listener, lot))
        await receiver.start()
        return receiver

    async def _consume(self, connection: Connection, listener: Listener, lot: QueueLot | None) -> Receiver:
        subscription = self._layout.subscription
        prefetch, max_prefetch = await self._prefetch_range(connection)
        shard = QueueShard(self._layout, retry=self._retries)
        if self._retries or not self._layout.requested.auto_ack:
            shard.max_unsettled = prefetch
        buffer = DeliveryBuffer(listener.arrived, subscription.max_bytes // 8 // len(self._layout.parts))
        channel = await connection.channel()
        context = ReceiverContext(
            subscription,
            self._settings,
            listener,
            shard,
            channel,
            buffer,
            prefetch,
            max_prefetch,
            self._journal,
            self._crashes,
            lot,
        )
        try:
            async with asyncio.timeout(_JOIN_TIMEOUT):
                return await (self._start_stream if shard.is_stream else self._start_queue)(context, connection)
        except BaseException as error:
            await self._journal.stop_writing()
            await channel.close()
            if isinstance(error, TimeoutError):
                raise Closed("the queue does not answer; it may have no leader") from None
            if isinstance(error, PublishError):
                raise Closed(f"its journal cannot be read: {str(error).rstrip('.')}") from None
            raise

    async def _start_queue(self, context: ReceiverContext, connection: Connection) -> Receiver:
        name, auto_ack = self._queue.name, self._layout.requested.auto_ack and not self._retries
        may_count = not await connection.refusal(spec.Queue.Declare(queue=name, passive=True))
        await context.channel.consume(name, context.buffer, context.prefetch, no_ack=auto_ack)
        return QueueReceiver(context, auto_ack=auto_ack, may_count=may_count)

    async def _start_stream(self, context: ReceiverContext, connection: Connection) -> Receiver:
        journal = self._journal
        journal.apply(await journal.read_new_entries())
        if journal.position is None and self._earlier_store and await connection.queue_exists(self._log.name):
            journal.apply(await Journal(self._earlier_store, self._log, self._settings).read_new_entries())
        return await start_stream(context, connection, self._layout.requested)

    async def _declare_again(self, connection: Connection, queue: QueueSpec) -> None:
        if queue.durable and not queue.exclusive:
            if await connection.queue_exists(queue.name) is not False:
                return
            await asyncio.sleep(_WAIT_BEFORE_DECLARING)
        exchanges = [exchange for exchange, _ in queue.bindings]
        if faults := (await TopologyCheck(connection, declare=True).run(exchanges, [queue])).faults:
            raise Closed(faults[0].rstrip("."))

    async def _prefetch_range(self, connection: Connection) -> tuple[int, int]:
        """The prefetch to start with, and how far it may grow."""
        subscription = self._layout.subscription
        # Twice a batch lets the next one fill while this one runs.
        enough = min(2 * max(subscription.concurrency, subscription.batch_size), MAX_PREFETCH)
        unordered = min(max(16 * subscription.concurrency, 128, enough), MAX_PREFETCH)
        if self._retries:
            return self._options.prefetch or unordered, subscription.max_messages
        if self._options.prefetch:
            fixed = self._options.prefetch
        elif await is_priority_queue(connection, self._queue):
            # RabbitMQ sorts only the messages that it has not yet delivered.
            fixed = max(_MIN_PRIORITY_PREFETCH, enough)
        elif subscription.order != "none":
            # This does not shrink with the concurrency, since that can reorder a quorum queue's returned messages.
            fixed = max(_ORDERED_PREFETCH // len(self._layout.parts), _MIN_PARTITION_PREFETCH, enough)
        elif self._layout.has_one_consumer or self._layout.requested.auto_ack:
            # It grows by adding consumers, which would get nothing here.
            fixed = unordered
        else:
            return unordered, min(_MOST_GROWTH * unordered, subscription.max_messages)
        return fixed, fixed
