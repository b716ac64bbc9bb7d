"""Holds the messages that need a guard whose dependency is down, and no others."""

import asyncio
from dataclasses import dataclass, field
from itertools import islice

from redrive.engine.context import EngineContext
from redrive.engine.counts import Counts
from redrive.engine.held import HeldRecord
from redrive.engine.sampling import Sampler
from redrive.engine.scheduler import Scheduler
from redrive.engine.timers import RESOLUTION
from redrive.engine.tries import Try
from redrive.errors import CircuitOpen
from redrive.policy.steps import Pause

# A refused message is brought forward as a probe, or when its guard recovers. Otherwise it waits this long.
REFUSED_WAIT = 300.0
_PROBES = Pause().backoff
_FORGET_EVERY = 5.0
_NAMED = 3


@dataclass(slots=True)
class _Dependency:
    """What lies behind one guard."""

    # How many tries had succeeded when its run of failures began, and how long that run is.
    successes_before: int = 0
    failures_in_a_row: int = 0
    # The number of the latest-begun try that succeeded with a call through the guard.
    proven: int = 0
    cause: str = ""
    # The messages whose last error came through the guard, and those of them that it refused, oldest first.
    held: set[HeldRecord] = field(default_factory=set)
    refused: dict[HeldRecord, None] = field(default_factory=dict)
    sampler: Sampler = field(default_factory=Sampler)
    probe: HeldRecord | None = None
    timer: asyncio.TimerHandle | None = None
    # For a guard with no breaker: the calls let through since it was found down, and when the next may be.
    calls_let_through: int = 0
    next_call_at: float | None = None


class Circuits:
    """The state of each guard that a held message has failed through, with the messages that wait for it."""

    def __init__(self, name: str, context: EngineContext, counts: Counts, scheduler: Scheduler) -> None:
        self.guards: dict[str, _Dependency] = {}
        # Those that refuse calls, or that had when last asked.
        self.down: dict[str, _Dependency] = {}
        self._name = name
        self._subject = f"The wait of {name} for its guards"
        self._clock = context.clock
        self._health = context.health
        self._counts = counts
        self._scheduler = scheduler
        self._loop = asyncio.get_running_loop()
        self._forgetting: asyncio.TimerHandle | None = None

    def proven(self, guard: str) -> int:
        """The number of the latest-begun try that is known to have succeeded with a call through the guard."""
        return self.guards[guard].proven if guard in self.guards else 0

    def refusal(self, guard: str) -> float:
        """Stands in for the breaker of a guard that has none. Returns how long a call must wait, or 0 if it may go."""
        dependency = self.guards.get(guard)
        if dependency is None or (due := dependency.next_call_at) is None:
            return 0.0
        if (wait := due - self._clock.now()) > RESOLUTION:
            return wait
        self._space_calls(dependency)
        return 0.0

    def failed(self, guard: str, record: HeldRecord, pause: Pause | None) -> None:
        """A call through the guard was made, and failed."""
        dependency = self._holding(guard, record)
        if pause is None:
            return
        if not dependency.failures_in_a_row:
            dependency.successes_before = self._counts.succeeded
        dependency.failures_in_a_row += 1
        dependency.cause = record.cause
        # While nothing else succeeds either, the whole consumer pauses, which spares the dependency just as well.
        others_succeed = self._counts.succeeded > dependency.successes_before
        if dependency.failures_in_a_row >= pause.after and others_succeed and dependency.next_call_at is None:
            self._space_calls(dependency)

    def refused(self, refusal: CircuitOpen, record: HeldRecord) -> None:
        """The guard made no call, so the message waits for it to recover."""
        dependency = self._holding(refusal.guard, record)
        dependency.refused[record] = None
        if record is dependency.probe:
            dependency.probe = None
        elif not record.failures:
            dependency.sampler.has_news = True
        self._probe_within(dependency, min(max(refusal.retry_after, RESOLUTION), _PROBES.max or REFUSED_WAIT))
        if refusal.guard not in self.down:
            self.down[refusal.guard] = dependency
            self._report()

    def succeeded(self, attempt: Try) -> None:
        """Lets the messages go on that waited for a guard through which this try has called."""
        record = self._scheduler.held.get(attempt.delivery)
        for guard in attempt.guards or ():
            if dependency := self.guards.get(guard):
                dependency.proven = max(dependency.proven, attempt.number)
                self._recover(guard, dependency)
        # A probe may succeed with no call, as through a fallback. The others may then do so too.
        if record and record.guard and (dependency := self.down.get(record.guard)) and dependency.probe is record:
            self._recover(record.guard, dependency)

    def close(self) -> None:
        """Stops the timers."""
        for timer in (self._forgetting, *(dependency.timer for dependency in self.guards.values())):
            if timer:
                timer.cancel()

    def _holding(self, guard: str, record: HeldRecord) -> _Dependency:
        if (dependency := self.guards.get(guard)) is None:
            dependency = self.guards[guard] = _Dependency()
        dependency.held.add(record)
        dependency.refused.pop(record, None)
        self._forgetting = self._forgetting or self._loop.call_later(_FORGET_EVERY, self._forget_unneeded)
        return dependency

    def _space_calls(self, dependency: _Dependency) -> None:
        dependency.calls_let_through += 1
        wait = _PROBES.jittered(dependency.calls_let_through, self._clock.chance())
        dependency.next_call_at = self._clock.now() + wait

    def _probe_within(self, dependency: _Dependency, wait: float) -> None:
        if dependency.timer:
            if dependency.timer.when() <= self._loop.time() + wait + RESOLUTION:
                return
            dependency.timer.cancel()
        dependency.timer = self._loop.call_later(wait, self._probe, dependency)

    def _probe(self, dependency: _Dependency) -> None:
        dependency.timer = None
        waiting = [record for record in dependency.refused if record.holder]
        if untried := [record for record in waiting if not record.failures]:
            waiting = [untried[dependency.sampler.choose(len(untried))]]
        if waiting:
            dependency.probe = waiting[0]
            del dependency.refused[waiting[0]]
            self._scheduler.bring_forward(waiting[:1], urgent=True)
            # The probe may end without a word about the guard, so the next one cannot depend on it.
            self._probe_within(dependency, _PROBES.max or REFUSED_WAIT)

    def _recover(self, guard: str, dependency: _Dependency) -> None:
        dependency.failures_in_a_row = dependency.calls_let_through = 0
        dependency.next_call_at = dependency.probe = None
        if self.down.pop(guard, None):
            if dependency.timer:
                dependency.timer.cancel()
            refused, dependency.refused, dependency.timer = dependency.refused, {}, None
            dependency.sampler.reset()
            self._scheduler.bring_forward(refused, urgent=False)
            self._report()

    def _forget_unneeded(self) -> None:
        for guard, dependency in list(self.guards.items()):
            for record in [each for each in dependency.held if not each.holder or each.guard != guard]:
                dependency.held.remove(record)
                dependency.refused.pop(record, None)
            if not dependency.held:
                self._recover(guard, self.guards.pop(guard))
        self._forgetting = self._loop.call_later(_FORGET_EVERY, self._forget_unneeded) if self.guards else None

    def _report(self) -> None:
        if not self.down:
            return self._health.clear(self._subject)
        named = [
            f"{guard} is down ({dependency.cause or 'its circuit is open'})"
            for guard, dependency in islice(self.down.items(), _NAMED)
        ]
        more = f"; and {len(self.down) - _NAMED:,} more" if len(self.down) > _NAMED else ""
        text = f"{self._name} holds the messages that need a guard, and runs the others: {'; '.join(named)}{more}"
        return self._health.report(self._subject, text, "notice")
