"""A guard's state and its every decision. The sync and async drivers add only the waiting."""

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
from redrive.guard.journal import Journal, describe
from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.parts.circuit import Circuit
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
_PATIENCE = 60.0

Now = Callable[[], float]


class Plan:
    """The parts in force. A try reads its plan once, so a change of settings applies whole, to the next one."""

    __slots__ = ("bulkhead", "circuit", "on_loop", "retries", "retries_refusals", "settings")

    def __init__(self, settings: Settings, circuit: Circuit | None, bulkhead: Bulkhead | None) -> None:
        self.settings, self.circuit, self.bulkhead = settings, circuit, bulkhead
        self.retries = Rule(settings.retry_on, Retry(1))
        self.retries_refusals = any(isinstance(kind, type) and issubclass(kind, Rejected) for kind in settings.retry_on)
        self.on_loop: dict[asyncio.AbstractEventLoop, Timing] = {}


Timing = tuple[Plan, Now, Deadlines | None]


class Gate:
    """Each try is admitted, and then ends in exactly one of `succeeded`, `failed`, `timed_out`, `full`, `cancelled`."""

    def __init__(self, name: str, settings: Settings, clock: Clock | None) -> None:
        self.name = name
        self.clock = clock or Clock()
        self.journal = Journal(name)
        self._open_text = f"guard {name!r} made no call: its circuit is open"
        self._follows_loop = clock is None
        self._lock = threading.RLock()
        unlocked_in_child(self, "_lock")
        self._own_bulkhead = Bulkhead()
        self._loop_clocks: dict[asyncio.AbstractEventLoop, Now] = {}
        self.plan = Plan(settings, None, None)
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self._counts = dict.fromkeys(COUNTED, 0)
            self._limiter = Limiter()
            self.journal.forget()
            self.plan = self._plan_for(self.plan.settings, None)

    def apply(self, settings: Settings) -> None:
        with self._lock:
            self.plan = self._plan_for(settings, self.plan.circuit)

    def _plan_for(self, settings: Settings, circuit: Circuit | None) -> Plan:
        if settings.breaker is None:
            circuit = None
        elif circuit is None:
            circuit = Circuit(settings.breaker, self.journal.circuit_changed)
        else:
            circuit.configure(settings.breaker)
        if not isinstance(settings.concurrency, int):
            return Plan(settings, circuit, settings.concurrency)
        self._own_bulkhead.configure(settings.concurrency, queue=settings.queue)
        return Plan(settings, circuit, self._own_bulkhead)

    def meet_loop(self, loop: asyncio.AbstractEventLoop) -> Timing:
        with self._lock:
            ended = [self._loop_clocks.pop(known) for known in list(self._loop_clocks) if known.is_closed()]
            if self._follows_loop and any(now is not time.monotonic for now in ended):
                self.reset()  # What it remembers happened in a virtual time that is over.
            plan, now = self.plan, self._loop_clocks.setdefault(loop, loop_clock(loop))
            deadlines = None if plan.settings.timeout is None else Deadlines(loop, now, plan.settings.timeout)
            plan.on_loop = {known: timing for known, timing in plan.on_loop.items() if not known.is_closed()}
            return plan.on_loop.setdefault(loop, (plan, now if self._follows_loop else self.clock.now, deadlines))

    def for_thread(self) -> tuple[Plan, Now]:
        """A plain handler's calls go by its consumer's time."""
        if (attempt := current_try.get()) is not None:
            loop = attempt.task.get_loop()
            return (self.plan.on_loop.get(loop) or self.meet_loop(loop))[:2]
        return self.plan, self.clock.now

    def snapshot(self) -> GuardSnapshot:
        with self._lock:
            plan, counts = self.plan, MappingProxyType(dict(self._counts))
        running, queued = (plan.bulkhead.running, plan.bulkhead.queued) if plan.bulkhead else (0, 0)
        return GuardSnapshot(
            self.name, plan.settings, plan.circuit.state if plan.circuit else None, counts, running, queued
        )

    def admit(self, plan: Plan, now: float, has_fallback: bool) -> int | Rejected:
        """The breaker's ticket for this try, or why it is refused."""
        circuit, rate = plan.circuit, plan.settings.rate
        ticket = 0 if circuit is None else circuit.free_pass
        if ticket is None:
            assert circuit is not None
            self._lock.acquire()
            try:
                if (ticket := circuit.admit(now)) is None:
                    self._counts["circuit_open"] += 1
                    return CircuitOpen(self._open_text, guard=self.name, retry_after=circuit.retry_after(now))
            finally:
                self._lock.release()
        if rate is not None:
            with self._lock:
                if not self._limiter.has_room(rate, now):
                    self._uncounted(plan, ticket, "rejected")
                    wait = self._limiter.retry_after(rate, now, None if has_fallback else self.clock.chance)
                    text = f"guard {self.name!r} rejected the call: the limit is {rate.calls} in {rate.per:g} s"
                    return RateLimited(text, guard=self.name, retry_after=wait)
                self._limiter.take(now)
        return ticket

    def succeeded(self, plan: Plan, ticket: int, began: float, now: float) -> None:
        self._lock.acquire()  # On the path of every call, this is measurably quicker than `with`.
        try:
            self._counts["success"] += 1
            if plan.circuit is not None:
                plan.circuit.record(ticket, False, began, now)
        finally:
            self._lock.release()
        if (attempt := current_try.get()) is not None:
            attempt.guard_succeeded(self.name)

    def failed(self, plan: Plan, ticket: int, error: Exception, began: float, now: float) -> GuardError | None:
        """`None` if the error is to reach the caller as it is."""
        if _due_to(error, BadMessage, Skip, *plan.settings.passthrough):
            self._uncounted(plan, ticket, "passthrough")
            return None
        if _due_to(error, Rejected):
            self._uncounted(plan, ticket, "error")  # A guard further in made no call.
        else:
            self._count_failure(plan, ticket, "error", began, now)
        failure = GuardError(f"the call through guard {self.name!r} failed with {describe(error)}", guard=self.name)
        failure.__cause__ = error
        return failure

    def timed_out(self, plan: Plan, ticket: int, began: float, now: float) -> GuardError:
        self._count_failure(plan, ticket, "timeout", began, now)
        limit = spell_duration(plan.settings.timeout or 0)
        return CallTimedOut(f"the call through guard {self.name!r} timed out after {limit}", guard=self.name)

    def full(self, plan: Plan, ticket: int, admitted: float, now: float, has_fallback: bool) -> GuardError:
        assert plan.bulkhead is not None
        if plan.settings.rate is not None:
            with self._lock:
                self._limiter.give_back(admitted)
        # A consumer offers more than a bulkhead takes as a matter of course, which says nothing of the dependency.
        if current_try.get() is None:
            self._count_failure(plan, ticket, "rejected", now, now)
        else:
            self._uncounted(plan, ticket, "rejected")
        wait = plan.bulkhead.retry_after(now, None if has_fallback else self.clock.chance)
        text = f"guard {self.name!r} rejected the call: its bulkhead of {plan.bulkhead.limit} is full"
        return BulkheadFull(text, guard=self.name, retry_after=wait)

    def cancelled(self, plan: Plan, ticket: int) -> None:
        self._uncounted(plan, ticket, "cancelled")

    def retry_wait(self, failure: GuardError, tries: int) -> float | None:
        """The wait before another try, or `None` if there is to be none."""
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
        if asked > max(_PATIENCE, retry.backoff.max or 0):
            return None
        with self._lock:
            self._counts["retry"] += 1
        return max(retry.backoff.jittered(tries, self.clock.chance()), asked)

    def falls_back(self, failure: GuardError, tries: int, now: Now, has_fallback: bool) -> bool:
        """Ends a call that has failed for good."""
        if has_fallback and self.plan.settings.fallback_enabled:
            with self._lock:
                self._counts["fallback"] += 1
            self.journal.fell_back(tries, failure, now())
            return True
        if tries > 1:
            self.journal.gave_up(tries, failure, now())
        return False

    def fallback_failed(self, error: Exception, failure: GuardError, now: float) -> None:
        if error is not failure:
            error.__context__ = error.__context__ or failure
            self.journal.fallback_failed(error, now)

    def _count_failure(self, plan: Plan, ticket: int, outcome: str, began: float, now: float) -> None:
        with self._lock:
            self._counts[outcome] += 1
            if plan.circuit is not None:
                plan.circuit.record(ticket, True, began, now)

    def _uncounted(self, plan: Plan, ticket: int, outcome: str) -> None:
        """An outcome that the breaker does not count."""
        with self._lock:
            self._counts[outcome] += 1
            if plan.circuit is not None:
                plan.circuit.withdraw(ticket)


def worth_reporting(earlier: GuardError, latest: GuardError) -> GuardError:
    """A real failure outranks a later refusal. Else a message whose retries open the circuit would never be charged."""
    return earlier if _due_to(latest, Rejected) and not _due_to(earlier, Rejected) else latest


def _due_to(error: BaseException, *matchers: Matcher) -> bool:
    """Looks along its causes. Of an exception group, it must hold for every leaf."""
    return all(any(matches(matcher, link) for matcher in matchers for link in chain) for chain in chains(error))
