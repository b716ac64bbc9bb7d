"""The consumer loop. A message flows one way: feed, lane, worker, handler, and then settlement or recovery."""

import asyncio
from collections import deque
from collections.abc import Collection

from redrive.brokers.records import UNTRIED, Delivery, Shard
from redrive.brokers.wide_port import Broker, Feed
from redrive.consumer import Consumer
from redrive.engine.controls import Controls
from redrive.engine.failing.outages import Outages
from redrive.engine.failing.receipts import Receipts
from redrive.engine.failing.recovery import Recovery
from redrive.engine.failing.trials import Trials
from redrive.engine.running.deadlines import Deadlines
from redrive.engine.running.draining import TIME_TO_UNWIND, drop_waiting, end_work
from redrive.engine.running.invoker import Drained, Invoker, confirm_publishes
from redrive.engine.running.traces import Call, Traces
from redrive.engine.running.workers import Worker, Workers
from redrive.engine.surroundings import Surroundings
from redrive.engine.waiting.blockages import Blockages
from redrive.engine.waiting.intake import Intake
from redrive.engine.waiting.lanes import Lanes
from redrive.engine.waiting.lookahead import LookAhead
from redrive.errors import Skip
from redrive.telemetry.tally import Stopwatch
from redrive.telemetry.tracing import spans_if_wanted

_TIME_FOR_TASKS_TO_END = 0.005


class Engine:
    feed: Feed
    recovery: Recovery

    def __init__(self, consumer: Consumer, surroundings: Surroundings) -> None:
        subscription = consumer.subscription
        self.consumer = consumer
        self.begun = self.succeeded = self.skipped = self.in_flight = 0
        # While true, no message starts.
        self.halted = True
        self.stopping = False
        # Held messages that an operator wants tried during an outage, whoever's turn it is to probe.
        self.urged: deque[Delivery] = deque()
        self.time_probing = Stopwatch(surroundings.clock.now)
        self.controls = Controls(self, surroundings)
        self.lanes = Lanes(consumer.lane_finder())
        self.look_ahead = LookAhead(subscription.max_messages, subscription.max_bytes)
        self.workers = Workers(self, subscription.concurrency, surroundings.clock.now, surroundings.fail)
        self.outages = Outages(
            consumer.name, self.lanes.ready, subscription.concurrency, self._outage_moved, surroundings
        )
        self.intake = Intake(consumer, self.lanes, self.look_ahead, surroundings, self.wake)
        self._surroundings = surroundings
        self._quarantine = surroundings.quarantine
        self._quarantine.pools.append(self.workers)
        self._now = surroundings.clock.now
        self._loop = asyncio.get_running_loop()
        self._ready = self.lanes.ready
        self._call = consumer.binding.call if consumer.binding.is_async else None
        self._invoker = Invoker(consumer)
        self._call_slowly: Call = self._invoker.on_thread
        self._traces = Traces(spans, consumer) if (spans := spans_if_wanted()) else None
        if self._traces:
            call, self._call = self._call, None
            self._call_slowly = self._traces.around((lambda _, found: call(found)) if call else self._call_slowly)
        self._trials = Trials(self, surroundings)
        self._deadlines = Deadlines(self.workers, subscription.timeout, self._now, self._trials.stuck)
        self._blockages = Blockages(self, surroundings.health)
        self._settled: list[Delivery] = []
        self._tidying = False
        self._fetching: asyncio.Task[None] | None = None

    async def start(self, broker: Broker) -> None:
        self.feed = await broker.subscribe(self.consumer.subscription, self)
        receipts = Receipts(broker, self.consumer.subscription, self._surroundings.health)
        self.recovery = Recovery(self, self.consumer, self.feed, receipts, self._surroundings, self._traces)
        self.halted = False
        self._fetching = asyncio.create_task(self._fetch_forever())

    def stop(self) -> None:
        """No message starts from now on, whatever an operator says."""
        self.halted = self.stopping = True

    async def close(self) -> None:
        """Drains. A handler that outlasts the grace period and its cancellation is left behind, unsettled."""
        assert self._fetching
        self.stop()
        self._fetching.cancel()
        grace = self._surroundings.grace
        try:
            await self._give_up(list(self.look_ahead.shards), grace, None if grace is None else grace + TIME_TO_UNWIND)
        finally:
            for part in (self._deadlines, self._blockages, self.outages, self._invoker):
                part.close()
            await asyncio.wait([self._fetching, *self.workers.close()], timeout=_TIME_FOR_TASKS_TO_END)
            await self.feed.close()

    async def _fetch_forever(self) -> None:
        try:
            await self.intake.fetch_forever(self.feed, self._blockages.watch)
        except Exception as error:
            self._surroundings.fail(error)

    # What the feed calls.

    def assigned(self, shards: Collection[Shard]) -> None:
        self.look_ahead.add(shards)

    async def revoked(self, shards: Collection[Shard], *, lost: bool) -> None:
        # Lost shards are already someone else's, so waiting for a thread would protect nothing.
        await self._give_up(shards, 0 if lost else self._surroundings.grace, TIME_TO_UNWIND if lost else None)

    async def _give_up(self, shards: Collection[Shard], grace: float | None, limit: float | None) -> None:
        for shard in shards:
            shard.owned = False
        self.look_ahead.remove(shards)
        if self._fetching:  # The feed may lose a shard before `subscribe` has returned.
            drop_waiting(self)
            await end_work(self, self._now, grace, limit)
            self._quarantine.withdraw_unstarted()
            self.tidy()

    # What recovery calls.

    def make_ready(self, deliveries: list[Delivery]) -> None:
        self._ready.extend(deliveries)
        self.workers.wake()

    def wake(self) -> None:
        self.workers.wake()

    def urge(self, deliveries: list[Delivery]) -> None:
        (self.urged if self.outages.down else self._ready).extendleft(reversed(deliveries))
        self.workers.wake()

    def _outage_moved(self) -> None:
        if not self.outages.down:
            self.time_probing.stop()
            self._ready.extendleft(reversed(self.urged))
            self.urged.clear()
        self.workers.wake()

    # What the workers call.

    def startable(self) -> int:
        if self.halted or self._quarantine.busy:
            return 0
        self._deadlines.watch()
        return (len(self.urged) or self.outages.may_probe()) if self.outages.down else len(self._ready)

    def take(self) -> Delivery | None:
        if self.halted or self._quarantine.busy:
            return None
        if self.outages.down:
            return self.urged.popleft() if self.urged else self.outages.take_probe()
        return self._ready.popleft() if self._ready else None

    async def run(self, worker: Worker, delivery: Delivery, *, alone: bool = False) -> None:
        if delivery.suspect and not alone:
            return await self._trials.hold(worker, delivery)
        number = self.begun = self.begun + 1
        self.in_flight += 1
        worker.delivery, worker.began, worker.running = delivery, self._now(), True
        error: BaseException | None = None
        try:
            try:
                await (self._call(delivery) if self._call else self._call_slowly(worker, delivery))
            except Skip:
                await confirm_publishes(worker)
                raise
            if worker.publishes:
                await confirm_publishes(worker)
        except BaseException as raised:
            if self.workers.closed:
                raise
            error = raised
        self.in_flight -= 1
        worker.running = False
        if worker.interrupted:
            error = self._invoker.interruption(worker, error)
        if delivery.suspect:
            self._trials.survived(worker, delivery, error)

        if error is None:
            self.succeeded += 1
            if self.outages.dependencies:
                self.outages.succeeded(number, worker.guards)
            if delivery.tries is not UNTRIED:
                self.recovery.recovered(delivery)
            self.settle(delivery)
        else:
            self._unsuccessful(worker, delivery, error)
            del error  # Its traceback holds this frame, and the cycle would keep the body until the next collection.
        if worker.guards:
            worker.guards.clear()
        if self.outages.probe is delivery:
            self.probe_ended()
        return None

    def _unsuccessful(self, worker: Worker, delivery: Delivery, error: BaseException) -> None:
        worker.publishes.clear()
        if isinstance(error, Drained):
            self.abandon(delivery)
        elif isinstance(error, Skip):
            self.skipped += 1
            self.recovery.receipts.tell(delivery, "handled")
            self.settle(delivery)
        else:
            self.recovery.failed(delivery, error)
            if self.outages.down:
                self.time_probing.start()
            self._tidy_soon()

    def probe_ended(self) -> None:
        self.outages.probe = None
        self.workers.wake()

    # Settling.

    def settle(self, delivery: Delivery) -> None:
        self.lanes.advance(delivery)
        self._settled.append(delivery)
        if not self._tidying:
            self._tidy_soon()

    def abandon(self, delivery: Delivery) -> None:
        """Lets go of a lane's head without settling it, so that the broker delivers it again."""
        self.lanes.advance(delivery)
        self.forget([delivery])
        self.workers.wake()

    def _tidy_soon(self) -> None:
        if not self._tidying:
            self._tidying = True
            self._loop.call_soon(self.tidy)

    def tidy(self) -> None:
        """Passes on all that was settled in this turn of the loop, as one batch."""
        self._tidying = False
        settled, self._settled = self._settled, []
        if settled:
            self.feed.settle(settled)
        self.forget(settled)

    def forget(self, deliveries: list[Delivery]) -> None:
        self.look_ahead.release(deliveries, self.feed)
        if holds := self.recovery.holds:
            for delivery in deliveries:
                holds.pop(delivery, None)
        if self.outages.down and not self.stopping:  # A shutdown lets every held message go, and ends no outage.
            self.outages.end_unneeded(holds.values())
        if self.intake.on_trial and self.intake.on_trial in deliveries:
            self.intake.trial_ended()
        self.intake.room_made()
