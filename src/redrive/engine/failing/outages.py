"""The two rules of `Pause`: which failures are charged, and probing while a dependency is down."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from redrive.brokers.records import Delivery
from redrive.engine.surroundings import Surroundings
from redrive.engine.timers import RESOLUTION
from redrive.policy.steps import Pause

# Tries in flight when a pause begins usually end it at once if the failures were only bad luck. A handler that fails
# without waiting has none in flight, so this many of its idle slots stand in for them. If nothing is ready for those
# slots, they are kept for what becomes ready before the pause is announced, though never for a lone failing message.
_SPARE_TRIES = 5
# A pause shorter than this was bad luck, and is not worth a log line or a failed readiness check.
_ANNOUNCE_AFTER = 0.2
_CIRCUIT_PAUSE = Pause()


@dataclass(slots=True)
class _Dependency:
    """What lies behind one guard or, under the name `None`, behind the handler as a whole."""

    # The number of the latest-begun try that succeeded.
    proven: int = 0
    failures_in_a_row: int = 0


class _Held(Protocol):
    guard: str | None


class Outages:
    def __init__(
        self, name: str, ready: deque[Delivery], slots: int, wake: Callable[[], None], surroundings: Surroundings
    ) -> None:
        self.dependencies: dict[str | None, _Dependency] = {}
        # The latest error of each dependency that is down. The consumer is paused while there is one.
        self.down: dict[str | None, str] = {}
        self.probe: Delivery | None = None
        # Ready messages that have already failed, longest waiting first. They are probed after those that have not.
        self.set_back: deque[Delivery] = deque()
        self.next_probe_at = 0.0
        self._name = name
        self._ready = ready
        self._spare = min(_SPARE_TRIES, slots - 1)
        self._spare_left = 0
        self._wake = wake
        self._clock = surroundings.clock
        self._health = surroundings.health
        self._failed_probes = 0
        self._probe_timer: asyncio.TimerHandle | None = None
        self._announcement: asyncio.TimerHandle | None = None

    def succeeded(self, number: int, guards: Collection[str]) -> None:
        """Try `number` succeeded, with calls through these guards."""
        for name in (None, *guards):
            if dependency := self.dependencies.get(name):
                if number > dependency.proven:
                    dependency.proven = number
                dependency.failures_in_a_row = 0
                if name in self.down:
                    self._end(name)

    def proven_since(self, guard: str | None, number: int) -> bool:
        """The charging rule: whether a message has succeeded that began after try `number` did."""
        return guard in self.dependencies and self.dependencies[guard].proven > number

    def failed(self, delivery: Delivery, guard: str | None, pause: Pause, cause: str, in_flight: int) -> None:
        dependency = self.dependencies.setdefault(guard, _Dependency())
        dependency.failures_in_a_row += 1
        beyond = dependency.failures_in_a_row - pause.after
        begins = not self.down and beyond >= 0 and (not self._ready or beyond + in_flight >= self._spare)
        if begins or (self.down and beyond >= 0):
            self.down[guard] = cause
        if begins:
            self._spare_left = self._spare - beyond - in_flight
        if begins or (self.down and delivery is self.probe and self._probe_timer is None):
            self._failed_probes += 1
            self._probe_after(pause.backoff.jittered(self._failed_probes, self._clock.chance()))

    def circuit_opened(self, guard: str, retry_after: float, cause: str) -> None:
        self.dependencies.setdefault(guard, _Dependency())
        self.down[guard] = cause
        self._spare_left = 0
        backoff = _CIRCUIT_PAUSE.backoff
        self._probe_after(min(max(retry_after, RESOLUTION), backoff.max or retry_after))

    def may_probe(self) -> bool:
        if self.probe or (self._probe_timer and self._spare_left <= 0):
            return False
        while self._ready and self._ready[0].tries.failed:
            self.set_back.append(self._ready.popleft())
        return bool(self._ready or (self.set_back and not self._probe_timer) or len(self.set_back) > 1)

    def take_probe(self) -> Delivery | None:
        if not self.may_probe():
            return None
        self._spare_left -= 1
        self.probe = (self._ready or self.set_back).popleft()
        return self.probe

    def end_unneeded(self, held: Collection[_Held]) -> None:
        """With no message left that needs a dependency, no success need ever come to end its pause."""
        for guard in [name for name in self.down if not any(hold.guard == name for hold in held)]:
            self._end(guard)

    def _end(self, guard: str | None) -> None:
        del self.down[guard]
        self.dependencies[guard].failures_in_a_row = 0
        if not self.down:
            self.close()
            self._failed_probes = 0
            self._ready.extendleft(reversed(self.set_back))
            self.set_back.clear()
            self._health.clear(self._subject)
            self._wake()

    def close(self) -> None:
        for timer in (self._probe_timer, self._announcement):
            if timer:
                timer.cancel()
        self._probe_timer = self._announcement = None

    @property
    def reason(self) -> str:
        causes = (f"{guard} is down ({cause})" if guard else cause for guard, cause in self.down.items())
        return "; ".join(causes)

    @property
    def _subject(self) -> str:
        return f"The pause of {self._name}"

    def _probe_after(self, wait: float) -> None:
        loop = asyncio.get_running_loop()
        if self._probe_timer:
            self._probe_timer.cancel()
        self.next_probe_at = self._clock.now() + wait
        self._probe_timer = loop.call_later(wait, self._allow_probe)
        self._announcement = self._announcement or loop.call_later(_ANNOUNCE_AFTER, self._announce)

    def _allow_probe(self) -> None:
        self._probe_timer = None
        self._wake()

    def _announce(self) -> None:
        self._announcement, self._spare_left = None, 0
        text = f"{self._name} is paused, and probes with one message at a time until one succeeds: {self.reason}"
        self._health.report(self._subject, text)
