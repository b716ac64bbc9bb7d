"""The state of a guard, and every decision that it makes. The sync and async drivers add only the waiting."""

import asyncio
import threading
import time
from collections.abc import Callable
from types import MappingProxyType

from redrive.clock import Clock
from redrive.current import current_try
from redrive.errors import BadMessage, CircuitOpen, GuardError, Rejected, Skip
from redrive.forks import unlocked_in_child
from redrive.guard.drivers.deadlines import Deadlines, loop_clock
from redrive.guard.failures import BulkheadFull, CallTimedOut, RateLimited
from redrive.guard.logs import GuardLog, describe
from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.parts.circuit import Circuit, State
from redrive.guard.parts.rate import Limiter
from redrive.guard.settings import Settings
from redrive.guard.snapshot import GuardSnapshot
from redrive.policy.clients import retry_after
from redrive.policy.matchers import Matcher, chains, matches
from redrive.policy.rule import Rule
from redrive.policy.steps import Retry
from redrive.values import spell_duration

COUNTED = ("success", "error", "timeout", "rejected", "circuit_open", "passthrough", "cancelled", "retry", "fallback")
# A caller is not kept waiting for a longer Retry-After than this, unless its backoff's own `max` is longer.
_MAX_RETRY_AFTER = 60.0

Now = Callable[[], float]


class Plan:
    """The settings, circuit and bulkhead that are in force.

    A try reads its plan once, so a change of settings takes effect all at once, from the next try.
    """

    __slots__ = ("bulkhead", "circuit", "on_loop", "retries", "retries_refusals", "settings")

    def __init__(self, settings: Settings, circuit: Circuit | None, bulkhead: Bulkhead | None) -> None:
        self.settings, self.circuit, self.bulkhead = settings, circuit, bulkhead
        self.retries = Rule(settings.retry_on, Retry(1))
        self.retries_refusals = any(isinstance(kind, type) and issubclass(kind, Rejected) for kind in settings.retry_on)
        self.on_loop: dict[asyncio.AbstractEventLoop, Timing] = {}


Timing = tuple[Plan, Now, Deadlines | None]


class GuardCore:
    """The state that all the calls through one guard share.

    Each try is admitted, and then ends in exactly one of `succeeded`, `failed`, `timed_out`, `full` and `cancelled`.
    """

    def __init__(self, name: str, settings: Settings, clock: Clock | None) -> None:
        self.name = name
        self.clock = clock or Clock()
        self.log = GuardLog(name)
        self._open_text = f"guard {name!r} made no call: its circuit is open"
        self.follows_loop = clock is None
        self.lock = threading.RLock()
        unlocked_in_child(self, "lock")
        self.own_bulkhead = Bulkhead()
        self._loop_clocks: dict[asyncio.AbstractEventLoop, Now] = {}
        self.counts = dict.fromkeys(COUNTED, 0)
        self.plan = Plan(settings, None, None)
        self.reset()

    def reset(self) -> None:
        """Forgets the circuit's state and the rate limit's history."""
        with self.lock:
            self._limiter = Limiter()
            self.log.forget()
            self.plan = self._plan_for(self.plan.settings, None)

    def apply(self, settings: Settings) -> None:
        """Puts new settings in force. The circuit keeps its state."""
        with self.lock:
            self.plan = self._plan_for(settings, self.plan.circuit)

    def _plan_for(self, settings: Settings, circuit: Circuit | None) -> Plan:
        if settings.breaker is None:
            circuit = None
        elif circuit is None:
            circuit = Circuit(settings.breaker, self._circuit_listener())
        else:
            circuit.configure(settings.breaker)
        if not isinstance(settings.concurrency, int):
            return Plan(settings, circuit, settings.concurrency)
        self.own_bulkhead.configure(settings.concurrency, queue=settings.queue)
        return Plan(settings, circuit, self.own_bulkhead)

    def _circuit_listener(self) -> Callable[[State, State, str], None]:
        return self.log.circuit_changed

    def register_loop(self, loop: asyncio.AbstractEventLoop) -> Timing:
        """Returns the plan, clock and deadlines for an event loop, and caches them for its later calls."""
        with self.lock:
            ended = [self._loop_clocks.pop(known) for known in list(self._loop_clocks) if known.is_closed()]
            if self.follows_loop and any(now is not time.monotonic for now in ended):
                self.reset()  # The recorded calls were timed by a virtual clock that has ended.
            plan, now = self.plan, self._loop_clocks.setdefault(loop, loop_clock(loop))
            deadlines = None if plan.settings.timeout is None else Deadlines(loop, now, plan.settings.timeout)
            plan.on_loop = {known: timing for known, timing in plan.on_loop.items() if not known.is_closed()}
            return plan.on_loop.setdefault(loop, (plan, now if self.follows_loop else self.clock.now, deadlines))

    def for_thread(self) -> tuple[Plan, Now]:
        """Returns the plan and clock for a sync call. Inside a handler, the clock is that of its consumer's loop."""
        if (attempt := current_try.get()) is not None:
            loop = attempt.task.get_loop()
            return (self.plan.on_loop.get(loop) or self.register_loop(loop))[:2]
        return self.plan, self.clock.now

    def snapshot(self) -> GuardSnapshot:
        """Returns a read-only copy of the settings, state and counts."""
        with self.lock:
            plan, counts = self.plan, MappingProxyType(dict(self.counts))
        running, queued = (plan.bulkhead.running, plan.bulkhead.queued) if plan.bulkhead else (0, 0)
        return GuardSnapshot(
            self.name, plan.settings, plan.circuit.state if plan.circuit else None, counts, running, queued
        )

    def admit(self, plan: Plan, now: float, has_fallback: bool) -> int | Rejected:
        """Lets a try past the breaker and the rate limit. Returns the circuit's generation, or the refusal."""
        circuit, rate = plan.circuit, plan.settings.rate
        generation = 0 if circuit is None else circuit.closed_generation
        if generation is None:
            assert circuit is not None
            self.lock.acquire()
            try:
                if (generation := circuit.admit(now)) is None:
                    self.counts["circuit_open"] += 1
                    return CircuitOpen(self._open_text, guard=self.name, retry_after=circuit.retry_after(now))
            finally:
                self.lock.release()
        # With no breaker, a consumer that has found the dependency down lets only its probes through.
        elif circuit is None and not has_fallback and (held := current_try.get()) and (wait := held.refusal(self.name)):
            self._count_neutral(plan, generation, "circuit_open")
            return CircuitOpen(f"guard {self.name!r} made no call: it is down", guard=self.name, retry_after=wait)
        if rate is not None:
            with self.lock:
                if not self._limiter.has_room(rate, now):
                    self._count_neutral(plan, generation, "rejected")
                    wait = self._limiter.retry_after(rate, now, None if has_fallback else self.clock.chance)
                    text = f"guard {self.name!r} rejected the call: the limit is {rate.calls} in {rate.per:g} s"
                    return RateLimited(text, guard=self.name, retry_after=wait)
                self._limiter.take(now)
        return generation

    def succeeded(self, plan: Plan, generation: int, began: float, now: float) -> None:
        """Records a successful try."""
        self.lock.acquire()  # On the path of every call, this is measurably quicker than `with`.
        try:
            self.counts["success"] += 1
            if plan.circuit is not None:
                plan.circuit.record(generation, False, began, now)
        finally:
            self.lock.release()
        if (attempt := current_try.get()) is not None:
            attempt.guard_succeeded(self.name)

    def failed(self, plan: Plan, generation: int, error: Exception, began: float, now: float) -> GuardError | None:
        """Records a try that raised. Returns the error to report, or `None` if the original is to pass through."""
        if _due_to(error, BadMessage, Skip, *plan.settings.passthrough):
            self._count_neutral(plan, generation, "passthrough")
            return None
        if _due_to(error, Rejected):
            self._count_neutral(plan, generation, "error")  # An inner guard refused, so the dependency was not called.
        else:
            self._count_failure(plan, generation, "error", began, now)
        failure = GuardError(f"the call through guard {self.name!r} failed with {describe(error)}", guard=self.name)
        failure.__cause__ = error
        return failure

    def timed_out(self, plan: Plan, generation: int, began: float, now: float) -> GuardError:
        """Records a try that ran past the time-out, and returns the error to report."""
        self._count_failure(plan, generation, "timeout", began, now)
        limit = spell_duration(plan.settings.timeout or 0)
        return CallTimedOut(f"the call through guard {self.name!r} timed out after {limit}", guard=self.name)

    def full(self, plan: Plan, generation: int, admitted: float, now: float, has_fallback: bool) -> GuardError:
        """Records a try that found the bulkhead full, and returns the error to report."""
        assert plan.bulkhead is not None
        if plan.settings.rate is not None:
            with self.lock:
                self._limiter.give_back(admitted)
        # A consumer routinely makes more calls than a bulkhead takes. That says nothing about the dependency, so only a
        # refusal outside a consumer counts towards opening the circuit.
        if current_try.get() is None:
            self._count_failure(plan, generation, "rejected", now, now)
        else:
            self._count_neutral(plan, generation, "rejected")
        wait = plan.bulkhead.retry_after(now, None if has_fallback else self.clock.chance)
        text = f"guard {self.name!r} rejected the call: its bulkhead of {plan.bulkhead.limit} is full"
        return BulkheadFull(text, guard=self.name, retry_after=wait)

    def cancelled(self, plan: Plan, generation: int) -> None:
        """Records a cancelled try."""
        self._count_neutral(plan, generation, "cancelled")

    def retry_wait(self, failure: GuardError, tries: int) -> float | None:
        """Returns the wait before another try, or `None` if there is to be no other."""
        plan = self.plan
        retry = plan.settings.retry
        if retry is None or (retry.n is not None and tries > retry.n):
            return None
        if isinstance(failure, Rejected) and not plan.retries_refusals:
            return None
        leaves = list(chains(failure))
        if not any(map(plan.retries.applies_to, leaves)):
            return None
        asked = max(retry_after(link, self.clock.wall()) for chain in leaves for link in chain)
        if asked > max(_MAX_RETRY_AFTER, retry.backoff.max or 0):
            return None
        with self.lock:
            self.counts["retry"] += 1
        return max(retry.backoff.jittered(tries, self.clock.chance()), asked)

    def falls_back(self, failure: GuardError, tries: int, now: Now, has_fallback: bool) -> bool:
        """Logs a call whose last try has failed, and returns whether to call the fallback."""
        if has_fallback and self.plan.settings.fallback_enabled:
            with self.lock:
                self.counts["fallback"] += 1
            self.log.fell_back(tries, failure, now())
            return True
        if tries > 1:
            self.log.gave_up(tries, failure, now())
        return False

    def fallback_failed(self, error: Exception, failure: GuardError, now: float) -> None:
        """Logs a fallback's own error, and chains it to the failure that it was called for."""
        if error is not failure:
            error.__context__ = error.__context__ or failure
            self.log.fallback_failed(error, now)

    def _count_failure(self, plan: Plan, generation: int, outcome: str, began: float, now: float) -> None:
        with self.lock:
            self.counts[outcome] += 1
            if plan.circuit is not None:
                plan.circuit.record(generation, True, began, now)

    def _count_neutral(self, plan: Plan, generation: int, outcome: str) -> None:
        """Records an outcome that does not count towards opening the circuit."""
        with self.lock:
            self.counts[outcome] += 1
            if plan.circuit is not None:
                plan.circuit.withdraw(generation)


def error_to_report(earlier: GuardError, latest: GuardError) -> GuardError:
    """Chooses which of two tries' errors to raise.

    A real failure outranks a later refusal. Otherwise a message whose retries open the circuit would never be charged.
    """
    return earlier if _due_to(latest, Rejected) and not _due_to(earlier, Rejected) else latest


def _due_to(error: BaseException, *matchers: Matcher) -> bool:
    """Whether the error or one of its causes matches. In an exception group, every leaf must match."""
    return all(any(matches(matcher, link) for matcher in matchers for link in chain) for chain in chains(error))
