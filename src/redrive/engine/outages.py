"""Pauses a consumer while its messages fail together, probes until one succeeds, and says so."""

import asyncio
from collections.abc import Callable

from redrive.brokers.records import Delivery
from redrive.clock import Stopwatch
from redrive.consumer import Consumer
from redrive.engine.brake import Brake
from redrive.engine.concurrency import ConcurrencyLimit
from redrive.engine.context import EngineContext
from redrive.engine.counts import Counts
from redrive.engine.held import HeldRecord
from redrive.engine.ready import ReadyQueue
from redrive.engine.tries import Try
from redrive.errors import TimedOut
from redrive.policy.matchers import matches
from redrive.policy.steps import Pause
from redrive.policy.table import Verdict

# A pause shorter than this was bad luck, and is not worth a log line.
_ANNOUNCE_AFTER = 0.2
# While new messages still run, it may only be a lull between them.
_ANNOUNCE_LULL_AFTER = 5.0
_BRAKE_PAUSE = Pause()


class Outages:
    """Hears how each try ended, and steers the ready queue. `wake` is called when more may be able to start."""

    def __init__(
        self, consumer: Consumer, context: EngineContext, counts: Counts, ready: ReadyQueue, wake: Callable[[], None]
    ) -> None:
        # Whether the next success must be passed to `succeeded`. Most need not be, which keeps them cheap.
        self.watching = False
        # The number of the latest-begun try that is known to have succeeded.
        self.proven = 0
        self.cause = ""
        self.next_probe_at = 0.0
        self.time_paused = Stopwatch(context.clock.now)
        # A brake that held the first message of every partition would leave no other message to probe with.
        self.brake = Brake(consumer.subscription.brake, counts_waiting=consumer.subscription.order != "partition")
        self.concurrency = ConcurrencyLimit(consumer.subscription.concurrency)
        self._name = consumer.name
        self._most = consumer.subscription.concurrency
        self._subject = f"The pause of {consumer.name}"
        self._clock = context.clock
        self._health = context.health
        self._counts = counts
        self._ready = ready
        self._wake = wake
        self._failures_in_a_row = self._failed_probes = self._last_failed_at_try = 0
        # The one message that has failed since the last success, or `None` if several have.
        self._lone: Delivery | None = None
        self._probe_timer: asyncio.TimerHandle | None = None
        self._announcement: asyncio.TimerHandle | None = None
        self._announced = self._has_failed_since_success = False

    @property
    def down(self) -> bool:
        """Whether the consumer is paused."""
        return self._ready.is_paused

    @property
    def stops_arrivals(self) -> bool:
        """Whether the pause holds back even the messages that have not failed."""
        return self._ready.holds_arrivals

    def succeeded(self, attempt: Try) -> None:
        """Any success ends a pause and releases the brake."""
        # While failures are frequent this is on the path of every message, so it does only what is needed.
        ready = self._ready
        if attempt.number > self.proven:
            self.proven = attempt.number
        if self._has_failed_since_success:
            self._has_failed_since_success, self._failures_in_a_row = False, 0
            self.brake.succeeded()
            ready.end_run_of_failures()
        if self.concurrency.is_measuring:
            self._measure(attempt, timed_out=False)
        elif ready.is_plain:
            self.watching = self.proven <= self._last_failed_at_try
        if not ready.is_plain:
            ready.succeeded(attempt.delivery)
            if ready.is_paused:
                self.end()
            self.try_ended(attempt.delivery)

    def failed(self, attempt: Try, delivery: Delivery, record: HeldRecord, verdict: Verdict) -> None:
        """Notes a failed try, after the brake has heard of it and before it is charged."""
        self.watching = self._has_failed_since_success = True
        self._last_failed_at_try = self._counts.begun
        self._ready.failed(delivery)
        pause = verdict.pause or (_BRAKE_PAUSE if self.brake.is_on else None)
        if pause is None:
            return
        if any(matches(TimedOut, link) for link in verdict.chain):
            self._measure(attempt, timed_out=True)
        self._lone = delivery if not self._failures_in_a_row or self._lone is delivery else None
        self._failures_in_a_row += 1
        self.cause = record.cause
        begins = not self.down and (self.brake.is_on or self._failures_in_a_row >= pause.after)
        if begins:
            self._ready.pause(pause.after)
            self.time_paused.start()
            self._announce_after(_ANNOUNCE_AFTER)
        # A probe that fails in any other way says nothing about the dependency, and the next follows at once.
        if begins or (self.down and delivery is self._ready.probe):
            self._failed_probes += 1
            self._probe_after(pause.backoff.jittered(self._failed_probes, self._clock.chance()))
        if self._announced or self.brake.blames_release:
            self._announce()

    def try_ended(self, delivery: Delivery) -> None:
        """Call whenever a worker is done with a message, but for a success."""
        if not self._ready.is_plain:
            self._ready.ended(delivery)
            self._wake()

    def end(self) -> None:
        """Ends the pause. It also ends when no message is held, since no success need then ever come."""
        self.close()
        self.brake.is_on = self._announced = False
        self._failures_in_a_row = self._failed_probes = 0
        self.time_paused.stop()
        self._health.clear(self._subject)
        self._ready.resume()
        self.concurrency.resumed(self._counts.begun, self._counts.in_flight)
        self._wake()

    def close(self) -> None:
        """Stops the timers."""
        for timer in (self._probe_timer, self._announcement):
            if timer:
                timer.cancel()

    def _measure(self, attempt: Try, *, timed_out: bool) -> None:
        # A probe runs alone, and a message that keeps failing has its own reason, so neither says anything about load.
        if attempt.delivery is self._ready.probe or attempt.delivery.tries.failed > 2:
            return
        duration = self._clock.now() - attempt.began
        if self.concurrency.note(attempt.number, duration, self._counts.begun, timed_out=timed_out):
            self._ready.limit_to(self.concurrency.value)
            self._wake()
            subject, limit = f"The lower concurrency of {self._name}", self.concurrency.settled
            if limit < self._most:
                text = f"{self._name} runs {limit} of its {self._most} tries at once, because with more they time out"
                self._health.report(subject, text, "notice")
            else:
                self._health.clear(subject)

    def _probe_after(self, wait: float) -> None:
        self._ready.probe_is_due = False
        if self._probe_timer:
            self._probe_timer.cancel()
        self.next_probe_at = self._clock.now() + wait
        self._probe_timer = asyncio.get_running_loop().call_later(wait, self._allow_probe)

    def _allow_probe(self) -> None:
        self._ready.probe_is_due = True
        self._wake()

    def _announce_after(self, wait: float) -> None:
        self._announcement = asyncio.get_running_loop().call_later(wait, self._announce_if_serious)

    def _announce_if_serious(self) -> None:
        if self._ready.holds_arrivals or self.time_paused.current >= _ANNOUNCE_LULL_AFTER:
            self._announce()
        else:
            self._announce_after(_ANNOUNCE_AFTER)

    def _announce(self) -> None:
        probes = "probes with one message at a time until one succeeds"
        if self.brake.is_on:
            text = (
                f"{self._name} has its brake on, because {len(self.brake.run):,} messages in a row failed. It sets "
                f"nothing aside, and {probes}. If the messages really are all bad, run it with brake=None"
            )
        elif self._lone:
            text = (
                f"{self._name} is paused, because {self._lone} keeps failing and no other message has succeeded "
                "meanwhile. If that message is the cause, `redrive dead-letter-now` frees what waits behind it"
            )
        else:
            text = f"{self._name} is paused, and {probes}"
        self._announced = True
        text = f"{text}. The last error: {self.cause}"
        self._health.report(self._subject, text, "unready" if self.brake.blames_release else "notice")
