"""One consumer while it runs. It builds the parts, and starts and stops them."""

import asyncio
import math
from collections.abc import Callable, Collection, Mapping

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.parking.summary import ParkingSummary
from redrive.consumer import Consumer
from redrive.engine.batches.batches import Batches
from redrive.engine.batches.filling import Filling
from redrive.engine.batches.holding import Holding
from redrive.engine.blockages import Blockages
from redrive.engine.calling import Caller
from redrive.engine.circuits import Circuits
from redrive.engine.context import EngineContext
from redrive.engine.controls import Controls
from redrive.engine.counts import Counts
from redrive.engine.deadlines import Deadlines
from redrive.engine.draining import TIME_TO_UNWIND, drain
from redrive.engine.handler import handler_call
from redrive.engine.handoffs import HandOffs
from redrive.engine.held import HeldRecord
from redrive.engine.hooks import DeadLetterHooks
from redrive.engine.isolation import Isolation
from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.parking.overflow import Overflow
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.ready import ReadyQueue
from redrive.engine.receipts import Receipts
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler, is_disowned
from redrive.engine.status import Status
from redrive.engine.threads import Threads
from redrive.engine.tracing import Tracing
from redrive.engine.tries import Try
from redrive.engine.workers import Workers
from redrive.errors import BrokerUnreachable, PublishError
from redrive.telemetry.tracing import spans_if_wanted

_TIME_FOR_TASKS_TO_END = 0.005
_LOOK_AT_LOTS_AFTER = 0.5
# With the default grace period before it, this ends a shutdown within the 30 s that Kubernetes allows.
_TIME_FOR_HOOKS = 5.0


class Engine:
    """One running consumer. A message goes from the feed to the scheduler, to a worker, and then to its ending."""

    def __init__(self, consumer: Consumer, broker: Broker, context: EngineContext) -> None:
        subscription = consumer.subscription
        self.consumer = consumer
        self._context = context
        self._grace = math.inf if context.grace is None else context.grace
        self._fetching: asyncio.Task[None] | None = None
        self._counts = counts = Counts()
        # What the whole group had parked when `is_drained` last looked.
        self.parking = ParkingSummary()

        self.feed = feed = broker.feed(subscription)
        self.look_ahead = look_ahead = LookAhead(subscription.max_messages, subscription.max_bytes, feed)
        ready = ReadyQueue(subscription.concurrency, counts)
        self._outages = outages = Outages(consumer, context, counts, ready, self._outage_changed)
        self._letters = broker.letter_box(subscription)
        self._parked = parked = ParkedLanes(consumer, context, feed, broker, self._queues)
        scheduler = Scheduler(consumer, context, parked, look_ahead, ready, outages, self._wake, self._held_returned)
        self._scheduler = scheduler
        self._circuits = circuits = Circuits(consumer.name, context, counts, scheduler)
        self._overflow = overflow = Overflow(consumer, context, scheduler, parked, outages, look_ahead)
        self._blockages = Blockages(consumer.name, context.health, look_ahead, scheduler, outages)

        tracing = Tracing(spans, consumer) if (spans := spans_if_wanted(broker.transport.name)) else None
        self._handoffs = HandOffs(consumer, context, feed, tracing)
        receipts = Receipts(broker, subscription, context.health)
        self._hooks = hooks = DeadLetterHooks(consumer, context)
        recovery = Recovery(
            consumer,
            context,
            parked,
            counts,
            scheduler,
            outages,
            circuits,
            self._handoffs,
            receipts,
            overflow.watch,
            hooks.report,
        )
        self._isolation = isolation = Isolation(
            consumer, context, counts, parked.settlements, scheduler, outages, recovery
        )

        self._batches: Batches | None = None
        if batch := subscription.batch:
            filling = Filling(batch, scheduler, look_ahead, self._wake)
            holding = Holding(consumer, context, counts, outages, circuits, recovery)
            self._batches = Batches(batch, counts, scheduler, filling, holding, outages, recovery, self._wake)
        self._threads = Threads(consumer.binding.call, consumer.name)
        call = handler_call(consumer, context, self._threads, [tracing.middleware] if tracing else [])
        caller = Caller(
            consumer,
            context,
            call,
            counts,
            scheduler,
            outages,
            circuits,
            recovery,
            isolation,
            self._batches,
            self._is_torn_down,
        )
        self._workers = Workers(caller.work, self._startable, subscription.concurrency, context.fail)
        self._deadlines = Deadlines(self._workers, subscription.timeout, context.clock.now, isolation.stuck)

        self.controls = Controls(consumer.name, context, scheduler, parked, recovery)
        self.status = Status(
            consumer.name, context.clock, counts, look_ahead, scheduler, parked, outages, circuits, self.controls
        )
        context.quarantine.add(self)

    async def start(self) -> None:
        """Joins the group and begins to fetch. After a failure it may be called again."""
        await self.feed.start(self)
        self._fetching = asyncio.create_task(self._fetch_forever())

    def stop(self) -> None:
        """No message starts from now on, whatever an operator says."""
        self._scheduler.halt("stopping")

    def abort(self) -> list[asyncio.Task[None]]:
        """Cancels all work at once, and returns the cancelled tasks."""
        self.stop()
        fetching = [self._fetching] if self._fetching else []
        for task in fetching:
            task.cancel()
        timers = (self._deadlines, self._blockages, self._overflow, self._outages, self._circuits)
        for part in (*timers, self._threads, self._hooks):
            part.close()
        return [*fetching, *self._workers.close(), *self._parked.close()]

    async def close(self) -> None:
        """Drains. A handler that outlasts the grace period and its cancellation is left behind, unsettled."""
        assert self._fetching
        self.stop()
        self._fetching.cancel()
        try:
            self._disown(list(self.look_ahead.shards))
            await self._end_work(is_disowned, self._grace, self._grace + TIME_TO_UNWIND)
            await self._close_lots(self._parked.shards, clean=True)
            await self._hooks.finish(_TIME_FOR_HOOKS)
        finally:
            await asyncio.wait(self.abort(), timeout=_TIME_FOR_TASKS_TO_END)
            await self.feed.close()

    # What the process asks.

    @property
    def begun(self) -> int:
        """How many tries have begun."""
        return self._counts.begun

    @property
    def in_flight(self) -> int:
        """How many tries are running."""
        return self._counts.in_flight

    @property
    def unsettled(self) -> int:
        """How many messages have been fetched and not yet settled."""
        return self.look_ahead.count

    def running(self) -> list[Try]:
        """The tries in progress."""
        return self._workers.running()

    async def backlog(self) -> int:
        """About how many messages the whole group has yet to settle, those fetched by this process included."""
        return await self.feed.backlog() + self.unsettled

    async def is_drained(self) -> bool:
        """Whether the broker has nothing left for this group. It is false while the broker cannot say."""
        try:
            await self._parked.settlements.flush()
            if any(not lane.blocker for lane in self._parked.lanes()) or await self.feed.backlog():
                return False
            # Other processes have lots too, and a key may have been freed without its owner having heard yet.
            self.parking = await self._letters.parking()
            if self.parking.returning:
                await asyncio.sleep(_LOOK_AT_LOTS_AFTER)
            return not self.parking.returning
        except (BrokerUnreachable, PublishError):
            return False

    # What the feed and the quarantine call.

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot]) -> None:
        """These shards are now this process's."""
        self.look_ahead.add(shards)
        self._parked.assigned(lots)

    async def revoked(self, shards: Collection[Shard]) -> None:
        """Finishes or cancels their work. A thread cannot be cancelled, and is waited for."""
        self._disown(shards)
        await self._end_work(is_disowned, self._grace, math.inf)
        await self._close_lots(shards, clean=True)

    async def lost(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        """Cancels their work. They are already someone else's, so waiting for a thread would protect nothing."""
        self._disown(shards, deliveries)
        # Other work may be draining at the same time, in a shutdown or a rebalance, and keeps its grace period.
        gone = {*shards, *deliveries}
        await self._end_work(lambda delivery: delivery in gone or delivery.shard in gone, 0.0, TIME_TO_UNWIND)
        await self._close_lots(shards, clean=False)

    def halt_for_isolation(self, halted: bool) -> None:
        """Starts no message while a suspect runs alone."""
        (self._scheduler.halt if halted else self._scheduler.lift_halt)("isolation")

    def _disown(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        if self._batches:
            self._batches.dissolve_waiting()
        self._scheduler.disown(shards, deliveries)

    async def _end_work(self, is_chosen: Callable[[Delivery], bool], grace: float, limit: float) -> None:
        await drain(self._workers, self._handoffs, is_chosen, grace, limit)
        self._isolation.withdraw_unstarted()
        self._scheduler.flush_settled()

    async def _close_lots(self, shards: Collection[Shard], *, clean: bool) -> None:
        self._scheduler.give_back_unparked(await self._parked.give_up(shards, clean=clean))
        self._scheduler.flush_settled()

    async def _fetch_forever(self) -> None:
        try:
            while True:
                await self._scheduler.wait_for_room()
                self._scheduler.admit(await self.feed.fetch(*self.look_ahead.next_batch()))
                self._blockages.watch()
                self._overflow.watch()
                await asyncio.sleep(0)
        except Exception as error:
            self._context.fail(error)

    def _startable(self) -> int:
        if count := (self._batches or self._scheduler).startable():
            self._deadlines.watch()
        return count

    def _queues(self) -> Scheduler:
        return self._scheduler

    def _held_returned(self, delivery: Delivery, record: HeldRecord) -> None:
        self.controls.held_returned(delivery, record)

    def _wake(self) -> None:
        self._workers.wake()

    def _outage_changed(self) -> None:
        self._workers.wake()
        self._overflow.watch()

    def _is_torn_down(self) -> bool:
        """Returns whether the fetching is being cancelled.

        A closing event loop cancels every task at once. In a drain, only the fetching is cancelled at first.
        """
        return bool(self._fetching and self._fetching.cancelling())
