"""The two rules of `Pause`: which failures are charged, and when to probe while a dependency is down."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass

from redrive.brokers.records import Delivery
from redrive.consumer import Consumer
from redrive.engine.context import EngineContext
from redrive.engine.held import HeldRecord
from redrive.engine.timers import RESOLUTION
from redrive.policy.steps import Pause
from redrive.telemetry.tally import Stopwatch

# Tries in flight when a pause begins usually end it at once if the failures were only bad luck. A handler that fails
# without waiting has none in flight, so this many of its idle slots stand in for them. If nothing is ready for those
# slots, they are kept for what becomes ready before the pause is announced.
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


class Outages:
    """Knows which of a consumer's dependencies are down. `on_change` is called when a probe is due or all are up."""

    def __init__(self, consumer: Consumer, context: EngineContext, on_change: Callable[[], None]) -> None:
        # The latest error of each dependency that is down. The consumer is paused while there is one.
        self.down: dict[str | None, str] = {}
        # Whether any dependency has failed, so that successes are worth noting.
        self.watching = False
        self.next_probe_at = 0.0
        self.time_paused = Stopwatch(context.clock.now)
        self._dependencies: dict[str | None, _Dependency] = {}
        self._probe: Delivery | None = None
        self._name = consumer.name
        self._subject = f"The pause of {consumer.name}"
        self._spare = min(_SPARE_TRIES, consumer.subscription.concurrency - 1)
        self._spare_left = 0
        self._on_change = on_change
        self._clock = context.clock
        self._health = context.health
        self._failed_probes = 0
        self._probe_timer: asyncio.TimerHandle | None = None
        self._announcement: asyncio.TimerHandle | None = None

    @property
    def reason(self) -> str:
        """What is down, with its latest error."""
        return "; ".join(f"{guard} is down ({cause})" if guard else cause for guard, cause in self.down.items())

    @property
    def probe_is_due(self) -> bool:
        """Whether the wait since the last probe is over."""
        return self._probe_timer is None

    @property
    def allows_probe(self) -> bool:
        """Whether a message may be tried now, because a probe is due or a spare try is left."""
        return not self._probe and (self.probe_is_due or self._spare_left > 0)

    def probe_began(self, delivery: Delivery) -> None:
        """No other probe begins until this one has ended."""
        self._spare_left -= 1
        self._probe = delivery

    def probe_ended(self, delivery: Delivery) -> None:
        """Call whenever a worker is done with a message that may have been the probe."""
        if self._probe is delivery:
            self._probe = None
            self._on_change()

    def succeeded(self, number: int, guards: Collection[str]) -> None:
        """Try `number` succeeded, with calls through these guards."""
        for name in (None, *guards):
            if dependency := self._dependencies.get(name):
                if number > dependency.proven:
                    dependency.proven = number
                dependency.failures_in_a_row = 0
                if name in self.down:
                    self._end(name)

    def proven_since(self, guard: str | None, number: int) -> bool:
        """The charging rule: whether a message has succeeded that began after try `number` did."""
        return guard in self._dependencies and self._dependencies[guard].proven > number

    def failed(self, delivery: Delivery, record: HeldRecord, pause: Pause, *, in_flight: int, has_ready: bool) -> None:
        """A try failed in a way that may be an outage."""
        dependency = self._dependency(record.guard)
        dependency.failures_in_a_row += 1
        beyond = dependency.failures_in_a_row - pause.after
        begins = not self.down and beyond >= 0 and (not has_ready or beyond + in_flight >= self._spare)
        if begins or (self.down and beyond >= 0):
            self.down[record.guard] = record.cause
        if begins:
            self._spare_left = self._spare - beyond - in_flight
        if begins or (self.down and delivery is self._probe and self.probe_is_due):
            self._failed_probes += 1
            self._probe_after(pause.backoff.jittered(self._failed_probes, self._clock.chance()))

    def circuit_opened(self, guard: str, retry_after: float, cause: str) -> None:
        """A guard refused a call because its breaker is open."""
        self._dependency(guard)
        self.down[guard] = cause
        self._spare_left = 0
        self._probe_after(min(max(retry_after, RESOLUTION), _CIRCUIT_PAUSE.backoff.max or retry_after))

    def end_unneeded(self, held: Collection[HeldRecord]) -> None:
        """Ends the outage of each dependency that no held message needs, since no success need ever come to end it."""
        for guard in [name for name in self.down if not any(record.guard == name for record in held)]:
            self._end(guard)

    def close(self) -> None:
        """Stops the timers."""
        for timer in (self._probe_timer, self._announcement):
            if timer:
                timer.cancel()
        self._probe_timer = self._announcement = None

    def _dependency(self, guard: str | None) -> _Dependency:
        self.watching = True
        return self._dependencies.setdefault(guard, _Dependency())

    def _end(self, guard: str | None) -> None:
        del self.down[guard]
        self._dependencies[guard].failures_in_a_row = 0
        if not self.down:
            self.close()
            self._failed_probes = 0
            self.time_paused.stop()
            self._health.clear(self._subject)
            self._on_change()

    def _probe_after(self, wait: float) -> None:
        loop = asyncio.get_running_loop()
        if self._probe_timer:
            self._probe_timer.cancel()
        self.time_paused.start()
        self.next_probe_at = self._clock.now() + wait
        self._probe_timer = loop.call_later(wait, self._allow_probe)
        self._announcement = self._announcement or loop.call_later(_ANNOUNCE_AFTER, self._announce)

    def _allow_probe(self) -> None:
        self._probe_timer = None
        self._on_change()

    def _announce(self) -> None:
        self._announcement, self._spare_left = None, 0
        text = f"{self._name} is paused, and probes with one message at a time until one succeeds: {self.reason}"
        self._health.report(self._subject, text, "notice")
