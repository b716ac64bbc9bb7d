"""Makes tries: takes each ready message, calls its handler, and passes on how that ended."""

import asyncio
from collections.abc import Callable

from redrive import forks
from redrive.brokers.records import UNTRIED
from redrive.consumer import Consumer
from redrive.current import current_try
from redrive.engine.batches.batches import Batches
from redrive.engine.circuits import Circuits
from redrive.engine.context import EngineContext
from redrive.engine.counts import Counts
from redrive.engine.exits import is_hosts_exit
from redrive.engine.handler import Call
from redrive.engine.isolation import Isolation
from redrive.engine.outages import Outages
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler
from redrive.engine.tries import Try
from redrive.engine.workers import Rest, Worker
from redrive.errors import Skip, TimedOut
from redrive.injection.finishing import NeverRan, finish
from redrive.values import spell_duration

# The longest that handlers which never wait may keep the event loop from heartbeats, health checks and timers.
_SLICE = 0.005


class Caller:
    """The loop that each worker runs, which calls the handler for one ready message after another.

    `is_torn_down` says whether the consumer's tasks are being cancelled, as when its event loop closes.
    """

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        call: Call,
        counts: Counts,
        scheduler: Scheduler,
        outages: Outages,
        circuits: Circuits,
        recovery: Recovery,
        isolation: Isolation,
        batches: Batches | None,
        is_torn_down: Callable[[], bool],
    ) -> None:
        self._consumer = consumer
        self._context = context
        self._call = batches.around(call) if batches else call
        self._counts = counts
        # Where messages come from and are settled, and what deals with every other ending.
        self._source = batches or scheduler
        self._outcomes = batches or recovery
        self._outages = outages
        self._circuits = circuits
        self._recovery = recovery
        self._isolation = isolation
        self._is_torn_down = is_torn_down

    # This stays one function, since any part that was split off would add a call for every message.
    async def work(self, worker: Worker) -> Rest:  # noqa: C901
        """Tries one ready message after another. This loop is the path of every message."""
        take, settle, call, now = self._source.take, self._source.settle, self._call, self._context.clock.now
        counts, outages, task = self._counts, self._outages, worker.task
        variables, snapshot, set_current = worker.variables, worker.variables.copy, current_try.set
        failing_guards, refusal = self._circuits.guards, self._circuits.refusal
        slice_end, depth = now() + _SLICE, forks.depth
        while (delivery := take()) is not None:
            if (isolated := delivery.suspect) and not await self._isolation.begin(delivery):
                continue
            delivery.state = delivery.state.start
            number = counts.begun = counts.begun + 1
            attempt = worker.attempt = Try(delivery, number, now(), task, refusal)
            set_current(attempt)
            untouched = snapshot()
            try:
                try:
                    if (returned := await call(delivery)) is not None and forks.depth == depth:
                        await finish(returned, attempt)
                    if forks.depth != depth:
                        forks.exit_child(None)
                except BaseException as error:
                    if forks.depth != depth:
                        forks.exit_child(error)
                    if isinstance(error, Skip) or error is attempt.named:
                        await attempt.confirm_publishes()
                    raise
                if attempt.publishes:
                    await attempt.confirm_publishes()
            except BaseException as error:
                if worker.dismissed:
                    raise
                self._ended_badly(attempt, error)
            else:
                if attempt.interrupted:
                    self._ended_badly(attempt, None)
                else:
                    attempt.running = False
                    counts.succeeded += 1
                    if outages.watching:
                        outages.succeeded(attempt)
                    if failing_guards:
                        self._circuits.succeeded(attempt)
                    if delivery.tries is not UNTRIED or delivery.replayed:
                        self._succeeded_after_trouble(attempt)
                    settle(delivery)
            if isolated:
                await self._isolation.end(delivery)
            # What one handler left in a context variable, or a stray cancellation, must not reach the next.
            if variables != untouched or task.cancelling():
                return "retire"
            if counts.begun != number:  # Another worker has run, so the loop is turning.
                slice_end = attempt.began + _SLICE
            elif attempt.began > slice_end:
                return "yield"
        return "idle"

    def _succeeded_after_trouble(self, attempt: Try) -> None:
        self._isolation.survived(attempt, cancelled=False)
        self._recovery.recovered(attempt.delivery)

    def _ended_badly(self, attempt: Try, error: BaseException | None) -> None:
        delivery = attempt.delivery
        attempt.running, attempt.publishes = False, None
        if error and self._is_exit(attempt, error):
            self._context.on_exit()
            self._cancelled(attempt)
            raise error
        if attempt.interrupted:
            # It ends as it was interrupted, whatever the handler made of its cancellation.
            attempt.task.uncancel()
        if attempt.interrupted == "drain":
            self._cancelled(attempt)
        else:
            self._isolation.survived(attempt, cancelled=False)
            self._judge(attempt, self._timed_out(error) if attempt.interrupted or not error else error)
        self._outages.try_ended(delivery)

    def _is_exit(self, attempt: Try, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):
            return attempt.task.cancelling() > bool(attempt.interrupted) and self._is_torn_down()
        return is_hosts_exit(error)

    def _cancelled(self, attempt: Try) -> None:
        self._counts.unsuccessful += 1
        self._isolation.survived(attempt, cancelled=True)
        self._outcomes.cancelled(attempt.delivery)

    def _judge(self, attempt: Try, error: BaseException) -> None:
        # In a batch it does not say which message is meant, so it is narrowed down like any error.
        if isinstance(error, Skip) and len(attempt.deliveries) == 1:
            self._counts.skipped += 1
            return self._outcomes.skipped(attempt.delivery)
        self._counts.unsuccessful += 1
        if isinstance(error, NeverRan):
            why = f"{self._consumer.handler_name} returned a generator, so its work was never done"
            return self._recovery.stop(attempt.delivery, f"was left unsettled: {why}. Publish instead of yielding.")
        return self._outcomes.failed(attempt, attempt.delivery, error)

    def _timed_out(self, error: BaseException | None) -> TimedOut:
        late = TimedOut(f"The handler did not finish within {spell_duration(self._consumer.subscription.timeout or 0)}")
        return late.with_traceback(error.__traceback__ if error else None)
