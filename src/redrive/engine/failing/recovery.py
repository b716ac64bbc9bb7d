"""Carries out the policy's verdict on a failed try."""

import itertools
from dataclasses import dataclass, field
from typing import Literal, Protocol

from redrive.brokers.records import Delivery, Failure, LetterKind, Route
from redrive.brokers.wide_port import Feed
from redrive.consumer import Consumer
from redrive.engine.failing.causes import message_of, trace_of, type_name
from redrive.engine.failing.handoffs import HandOffs
from redrive.engine.failing.outages import Outages
from redrive.engine.failing.receipts import Receipts
from redrive.engine.running.traces import Traces
from redrive.engine.surroundings import Surroundings
from redrive.engine.timers import Timers
from redrive.errors import CircuitOpen, Stopped
from redrive.policy.matchers import Chain
from redrive.policy.steps import Ignore, Invalid, Retry, RetryLater, Stop
from redrive.policy.table import Verdict
from redrive.telemetry.events import GaveUp, Recovered, RetryScheduled

_hold_numbers = itertools.count(1)


@dataclass(slots=True)
class Hold:
    """A message that has failed in this process and is not settled."""

    since: float
    # How many tries had begun when it last failed.
    failed_at_try: int
    guard: str | None = None
    error_type: str = ""
    error_message: str = ""
    next_try_at: float | None = None
    number: int = field(default_factory=_hold_numbers.__next__)

    def id(self, run: str) -> str:
        return f"{run}-{self.number}"

    @property
    def cause(self) -> str:
        return f"{self.error_type}: {self.error_message}".removesuffix(": ")


class Host(Protocol):
    """The engine, as recovery sees it."""

    begun: int
    in_flight: int
    outages: Outages

    def make_ready(self, deliveries: list[Delivery]) -> None: ...

    def settle(self, delivery: Delivery) -> None: ...

    def abandon(self, delivery: Delivery) -> None: ...

    def wake(self) -> None: ...


class Recovery:
    def __init__(
        self,
        host: Host,
        consumer: Consumer,
        feed: Feed,
        receipts: Receipts,
        surroundings: Surroundings,
        traces: Traces | None,
    ) -> None:
        self.receipts = receipts
        self.holds: dict[Delivery, Hold] = {}
        self.retries = Timers(surroundings.clock.now, host.make_ready)
        self.handoffs = HandOffs(consumer, feed, surroundings)
        self._host = host
        self._consumer = consumer
        self._name = consumer.name
        self._feed = feed
        self._clock = surroundings.clock
        self._emit = surroundings.emit
        self._fail = surroundings.fail
        self._traces = traces

    def recovered(self, delivery: Delivery) -> None:
        self.receipts.tell(delivery, "handled")
        if delivery.tries.failed:
            self._emit(Recovered(self._name, repr(delivery), delivery.tries.failed + 1))

    def failed(self, delivery: Delivery, error: BaseException) -> None:
        verdict = self._consumer.policy.decide(error, delivery.tries.climbed, self._clock.wall(), self._clock.chance())
        hold = self._hold(delivery, verdict.chain)
        hold.guard = verdict.guard
        cause = hold.cause

        if verdict.refusal:
            if isinstance(verdict.refusal, CircuitOpen):
                self._host.outages.circuit_opened(verdict.refusal.guard, verdict.refusal.retry_after, cause)
            return self._retry_in_place(delivery, hold, verdict.wait, "refused")

        free_wait = verdict.free_wait if self._is_free(verdict, hold) else None
        hold.failed_at_try = self._host.begun
        if verdict.pause:
            self._host.outages.failed(delivery, hold.guard, verdict.pause, cause, self._host.in_flight)
        if isinstance(verdict.step, Stop) and free_wait is None:
            # Not recorded, so that the message meets this step again until someone mends the cause.
            self._gave_up(delivery, hold, "stopped", delivery.tries.failed + 1)
            return self._fail(Stopped(f"{delivery} met the policy's Stop() and was left unsettled: {cause}"))

        delivery.tries = delivery.tries.after_failure(verdict.rule if free_wait is None else None)
        if free_wait is not None:
            return self._retry_in_place(delivery, hold, free_wait, "free")
        return self._climb(delivery, hold, verdict)

    def set_aside(self, delivery: Delivery, chain: Chain, kind: LetterKind = "error") -> None:
        self._hand_off(delivery, self._hold(delivery, chain), kind, chain)

    def cut_short(self, delivery: Delivery, by: str) -> None:
        """Dead-letters a held message under its last error. That error's frames were not kept."""
        hold = self.holds[delivery]
        hold.next_try_at = None
        note = f"Dead-lettered by {by}, with tries still to come."
        failure = Failure(
            hold.error_type, hold.error_message, hold.error_type, note, delivery.tries, self._clock.wall()
        )
        self._move(delivery, hold, "error", failure)

    def _climb(self, delivery: Delivery, hold: Hold, verdict: Verdict) -> None:
        match verdict.step:
            case Retry():
                self._retry_in_place(delivery, hold, verdict.wait, "in_place")
            case RetryLater():
                self.receipts.tell(delivery, "retrying", hold.cause)
                self._emit(RetryScheduled(*self._about(delivery), "later", verdict.wait, hold.error_type))
                self._hand_off(delivery, hold, "retry", verdict.chain, verdict.delay, verdict.wait)
            case Ignore():
                self.receipts.tell(delivery, "handled")
                self._gave_up(delivery, hold, "ignored", delivery.tries.failed)
                self._host.settle(delivery)
            case step:
                self._hand_off(delivery, hold, "invalid" if isinstance(step, Invalid) else "error", verdict.chain)

    def _hold(self, delivery: Delivery, chain: Chain) -> Hold:
        if (hold := self.holds.get(delivery)) is None:
            hold = self.holds[delivery] = Hold(self._clock.now(), self._host.begun)
        error = _headline(chain)
        hold.error_type = type_name(error)
        hold.error_message = message_of(error, self._consumer.redact)
        hold.next_try_at = None
        return hold

    def _is_free(self, verdict: Verdict, hold: Hold) -> bool:
        if verdict.pause is None:
            return False
        overdue = verdict.pause.limit is not None and self._clock.now() - hold.since >= verdict.pause.limit
        return not overdue and not self._host.outages.proven_since(hold.guard, hold.failed_at_try)

    def _retry_in_place(
        self, delivery: Delivery, hold: Hold, wait: float, how: Literal["in_place", "free", "refused"]
    ) -> None:
        self._feed.remember(delivery)
        self.receipts.tell(delivery, "retrying", hold.cause)
        self._emit(RetryScheduled(*self._about(delivery), how, wait, hold.error_type))
        hold.next_try_at = self._clock.now() + wait
        if delivery.shard.owned:
            self.retries.add(delivery, wait)
        else:
            self._host.abandon(delivery)

    def _hand_off(
        self, delivery: Delivery, hold: Hold, route: Route, chain: Chain, delay: float = 0.0, wait: float = 0.0
    ) -> None:
        now = self._clock.wall()
        trace = trace_of(_headline(chain), self._consumer.redact)
        due = now + wait if route == "retry" else 0.0
        failure = Failure(
            hold.error_type, hold.error_message, type_name(chain[-1]), trace, delivery.tries, now, delay, due
        )
        self._move(delivery, hold, route, failure)

    def _move(self, delivery: Delivery, hold: Hold, route: Route, failure: Failure) -> None:
        """The key stays blocked until the copy is confirmed; otherwise a crash could run it after later messages."""
        end_span = self._traces.moving(delivery, route, failure) if self._traces else None

        def ended(confirmed: bool) -> None:
            if end_span:
                end_span(confirmed)
            if confirmed and route != "retry":
                self.receipts.tell(delivery, "failed", hold.cause)
                self._gave_up(delivery, hold, route, delivery.tries.failed + delivery.tries.crashes)
            (self._host.settle if confirmed else self._host.abandon)(delivery)
            self._host.wake()

        self.handoffs.start(delivery, route, failure, ended)

    def _gave_up(
        self, delivery: Delivery, hold: Hold, outcome: Literal["invalid", "error", "ignored", "stopped"], tries: int
    ) -> None:
        self._emit(GaveUp(self._name, repr(delivery), tries, outcome, hold.error_type, hold.error_message))

    def _about(self, delivery: Delivery) -> tuple[str, str, int]:
        return self._name, repr(delivery), delivery.tries.failed


def _headline(chain: Chain) -> BaseException:
    """The error to name: the outermost, except that an exception group says nothing by itself."""
    for link in chain:
        if not isinstance(link, BaseExceptionGroup):
            return link
    return chain[0]
