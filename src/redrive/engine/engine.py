"""The consumer loop. A message flows one way: feed, lane, worker, handler, and then settlement or recovery."""

import asyncio
from collections.abc import Collection, Sequence

from redrive.brokers.port import Broker, Feed
from redrive.brokers.records import UNTRIED, Delivery, Shard
from redrive.consumer import Consumer
from redrive.engine.deadlines import Deadlines
from redrive.engine.invoker import Drained, Invoker, confirm_publishes
from redrive.engine.lanes import Lanes, drop_disowned
from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.quarantine import MAX_CRASHES
from redrive.engine.recovery import Recovery
from redrive.engine.surroundings import Surroundings
from redrive.engine.timers import Timers
from redrive.engine.workers import Worker, Workers
from redrive.errors import Crashed, Skip
from redrive.values import spell_duration

# Fetching rests while this many messages could start: a longer queue would only cost memory.
_ENOUGH_READY = 512
_POLL = 0.005
_TIME_TO_UNWIND = 2.0
_BLOCKAGE_CHECK = 1.0


class Engine:
    feed: Feed
    recovery: Recovery

    def __init__(self, consumer: Consumer, surroundings: Surroundings) -> None:
        subscription = consumer.subscription
        self.consumer = consumer
        self.begun = self.succeeded = self.skipped = self.in_flight = 0
        # While true, no message starts.
        self.halted = True
        self.lanes = Lanes(consumer.lane_finder())
        self.look_ahead = LookAhead(subscription.max_messages, subscription.max_bytes)
        self.workers = Workers(self, subscription.concurrency, surroundings.clock.now, surroundings.fail)
        self.outages = Outages(consumer.name, self.lanes.ready, subscription.concurrency, self.wake, surroundings)
        self._surroundings = surroundings
        self._quarantine = surroundings.quarantine
        self._quarantine.pools.append(self.workers)
        self._now = surroundings.clock.now
        self._loop = asyncio.get_running_loop()
        self._ready = self.lanes.ready
        self._call = consumer.binding.call if consumer.binding.is_async else None
        self._invoker = Invoker(consumer)
        self._not_due = Timers(self._now, self._enter_lanes)
        self._enough_ready = max(_ENOUGH_READY, 2 * subscription.concurrency)
        self._hungry = asyncio.Event()
        self._settled: list[Delivery] = []
        self._tidying = False
        self._tasks: list[asyncio.Task[None]] = []
        self._deadlines: Deadlines | None = None

    async def start(self, broker: Broker) -> None:
        subscription = self.consumer.subscription
        self.feed = await broker.subscribe(subscription, self)
        self.recovery = Recovery(self, self.consumer, self.feed, self._surroundings)
        if subscription.timeout is not None:
            self._deadlines = Deadlines(self.workers, subscription.timeout, self._now, self._stuck)
        self.halted = False
        self._tasks = [asyncio.create_task(self._fetch_forever()), asyncio.create_task(self._report_blockages())]

    async def close(self) -> None:
        """Drains. A handler that outlasts the grace period and its cancellation is left behind, unsettled."""
        self.halted = True
        for task in self._tasks:
            task.cancel()
        grace = self._surroundings.grace
        try:
            await self._give_up(list(self.look_ahead.shards), grace, None if grace is None else grace + _TIME_TO_UNWIND)
        finally:
            if self._deadlines:
                self._deadlines.close()
            self.outages.close()
            self._invoker.close()
            await asyncio.wait([*self._tasks, *self.workers.close()], timeout=_POLL)
            await self.feed.close()

    # What the feed calls.

    def assigned(self, shards: Collection[Shard]) -> None:
        self.look_ahead.add(shards)

    async def revoked(self, shards: Collection[Shard], *, lost: bool) -> None:
        # Lost shards are already someone else's, so waiting for a thread would protect nothing.
        await self._give_up(shards, 0 if lost else self._surroundings.grace, _TIME_TO_UNWIND if lost else None)

    # Fetching.

    async def _fetch_forever(self) -> None:
        try:
            while True:
                while not self._wants_more():
                    self._hungry.clear()
                    await self._hungry.wait()
                self._admit(await self.feed.fetch(*self.look_ahead.next_batch()))
                await asyncio.sleep(0)
        except Exception as error:
            self._surroundings.fail(error)

    def _wants_more(self) -> bool:
        return len(self._ready) < self._enough_ready and not self.look_ahead.full

    def _admit(self, batch: Sequence[Delivery]) -> None:
        now = self._surroundings.clock.wall()
        due = [delivery for delivery in batch if delivery.due <= now and delivery.shard.owned]
        early = [] if len(due) == len(batch) else [found for found in batch if found.due > now and found.shard.owned]
        for delivery in early:
            self._not_due.add(delivery, delivery.due - now)
        self.look_ahead.hold(due + early, dict.fromkeys(delivery.shard for delivery in early), self.feed)
        self._enter_lanes(due)

    def _enter_lanes(self, deliveries: list[Delivery]) -> None:
        self.lanes.admit(deliveries)
        self.workers.wake()

    def make_ready(self, deliveries: list[Delivery]) -> None:
        self._ready.extend(deliveries)
        self.workers.wake()

    def wake(self) -> None:
        self.workers.wake()

    # What the workers call.

    def startable(self) -> int:
        if self.halted or self._quarantine.busy:
            return 0
        return self.outages.may_probe() if self.outages.down else len(self._ready)

    def take(self) -> Delivery | None:
        if self.halted or self._quarantine.busy:
            return None
        if self.outages.down:
            return self.outages.take_probe()
        return self._ready.popleft() if self._ready else None

    async def run(self, worker: Worker, delivery: Delivery, *, alone: bool = False) -> None:
        if delivery.suspect and not alone:
            return await self._run_alone(worker, delivery)
        number = self.begun = self.begun + 1
        self.in_flight += 1
        worker.delivery, worker.began, worker.running = delivery, self._now(), True
        error: BaseException | None = None
        try:
            await (self._call(delivery) if self._call else self._invoker.on_thread(worker, delivery))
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
            self._survived(worker, delivery)

        if error is None:
            self.succeeded += 1
            if self.outages.dependencies:
                self.outages.succeeded(number, worker.guards)
            if delivery.tries is not UNTRIED and delivery.tries.failed:
                self.recovery.recovered(delivery)
            self.settle(delivery)
        else:
            self._unsuccessful(worker, delivery, error)
        if worker.guards:
            worker.guards.clear()
        if self.outages.probe is delivery:
            self._probe_ended()
        return None

    def _unsuccessful(self, worker: Worker, delivery: Delivery, error: BaseException) -> None:
        worker.publishes.clear()
        if isinstance(error, Drained):
            self.abandon(delivery)
        elif isinstance(error, Skip):
            self.skipped += 1
            self.settle(delivery)
        else:
            self.recovery.failed(delivery, error)
            self._tidy_soon()

    def _probe_ended(self) -> None:
        self.outages.probe = None
        # With no message left that needs a guard, no success through it would ever come to end its pause.
        for guard in [name for name in self.outages.down if name is not None]:
            holds = self.recovery.holds.items()
            if not any(hold.guard == guard and held not in self._settled for held, hold in holds):
                self.outages.end(guard)
        self.workers.wake()

    # Crashes.

    async def _run_alone(self, worker: Worker, delivery: Delivery) -> None:
        if delivery.tries.crashes >= MAX_CRASHES:
            text = f"The process died or got stuck {delivery.tries.crashes} times while running only this message"
            self.recovery.set_aside(delivery, (Crashed(text),))
        else:
            async with self._quarantine.alone(delivery, self.feed):
                if delivery.shard.owned:
                    await self.run(worker, delivery, alone=True)
                else:
                    self.abandon(delivery)
                self.tidy()
        if self.outages.probe is delivery:
            self._probe_ended()

    def _stuck(self, worker: Worker) -> None:
        self._quarantine.charge(worker.delivery, self.feed)
        lasted = spell_duration(self._now() - worker.began)
        text = f"The handler of {worker.delivery} is stuck: it timed out and is still running after {lasted}"
        self._surroundings.health.report(f"The stuck handler of {worker.delivery}", text, "dead")
        self._surroundings.on_stuck(text)

    def _survived(self, worker: Worker, delivery: Delivery) -> None:
        self._quarantine.acquit(delivery)
        if worker.stuck:
            worker.stuck = False
            self._surroundings.health.clear(f"The stuck handler of {delivery}")

    # Settling.

    def settle(self, delivery: Delivery) -> None:
        self.lanes.advance(delivery)
        self._settled.append(delivery)
        if not self._tidying:
            self._tidy_soon()

    def abandon(self, delivery: Delivery) -> None:
        """Lets go of a lane's head without settling it, so that the broker delivers it again."""
        self.lanes.advance(delivery)
        self._forget([delivery])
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
        self._forget(settled)

    def _forget(self, deliveries: list[Delivery]) -> None:
        self.look_ahead.release(deliveries, self.feed)
        if holds := self.recovery.holds:
            for delivery in deliveries:
                holds.pop(delivery, None)
        if self._wants_more():
            self._hungry.set()

    # Draining.

    async def _give_up(self, shards: Collection[Shard], grace: float | None, limit: float | None) -> None:
        """Starts nothing more from these shards, cancels their work after `grace`, and waits for it up to `limit`."""
        for shard in shards:
            shard.owned = False
        self.look_ahead.remove(shards)
        if not self._tasks:  # The feed may lose a shard before `subscribe` has returned.
            return
        self._forget(self.lanes.drop_queued() + self._not_due.remove(_is_disowned))
        waiting = self.recovery.retries.remove(_is_disowned)
        for head in drop_disowned(self._ready) + drop_disowned(self.outages.set_back) + waiting:
            self.abandon(head)

        began, handoffs = self._now(), self.recovery.handoffs
        while True:
            running = [
                worker for worker in self.workers.running() if _is_disowned(worker.delivery) and not worker.stuck
            ]
            moving = [delivery for delivery in handoffs.tasks if _is_disowned(delivery)]
            waited = self._now() - began
            if not (running or moving) or (limit is not None and waited >= limit):
                break
            overdue = grace is not None and waited >= grace
            for worker in running if overdue else ():
                worker.interrupt("drain")
            for delivery in moving:
                if handoffs.is_refused(delivery) or (grace is not None and waited >= grace + _TIME_TO_UNWIND / 2):
                    handoffs.tasks[delivery].cancel()
            await asyncio.sleep(_POLL)
        self._quarantine.withdraw_unstarted()
        self.tidy()

    async def _report_blockages(self) -> None:
        subject = f"The full look-ahead of {self.consumer.name}"
        while True:
            await asyncio.sleep(_BLOCKAGE_CHECK)
            paused = self.look_ahead.paused
            blockers = [held for held in self.recovery.holds if held.shard in paused] if paused else []
            if blockers and not self.outages.down:
                worst = max(blockers, key=self.lanes.queued_behind)
                text = (
                    f"{worst.shard} is held up: its look-ahead is full, with {self.lanes.queued_behind(worst)} "
                    f"messages queued behind {worst}, which is failing. Raise max_messages and max_bytes."
                )
                self._surroundings.health.report(subject, text, "notice")
            elif not blockers:
                self._surroundings.health.clear(subject)


def _is_disowned(delivery: Delivery) -> bool:
    return not delivery.shard.owned
