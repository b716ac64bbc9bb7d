"""The state machine of a circuit breaker. Callers pass in the time, and hold their guard's lock."""

from collections.abc import Callable
from typing import Literal

from redrive.guard.parts.breaker import Breaker
from redrive.guard.parts.window import Window

State = Literal["closed", "open", "half_open", "forced_open", "forced_closed"]
Event = Literal["rate_exceeded", "waited", "probes_passed", "force_open", "force_closed", "unforce"]

# A pair that is not listed changes nothing. Nor does the result of a call that began in an earlier state:
# a slow success must not close a circuit that has opened since, nor a slow failure keep it open for longer.
TRANSITIONS: dict[tuple[State, Event], State] = {
    ("closed", "rate_exceeded"): "open",
    ("open", "waited"): "half_open",
    ("half_open", "rate_exceeded"): "open",
    ("half_open", "probes_passed"): "closed",
    ("closed", "force_open"): "forced_open",
    ("open", "force_open"): "forced_open",
    ("half_open", "force_open"): "forced_open",
    ("forced_closed", "force_open"): "forced_open",
    ("closed", "force_closed"): "forced_closed",
    ("open", "force_closed"): "forced_closed",
    ("half_open", "force_closed"): "forced_closed",
    ("forced_open", "force_closed"): "forced_closed",
    ("forced_open", "unforce"): "closed",
    ("forced_closed", "unforce"): "closed",
}

_FORCED_RECHECK = 1.0
_SHORTEST_PROBE = 0.02


class Circuit:
    """The state of one guard's circuit breaker.

    Each change of state begins a new generation. A call carries the generation in which it was admitted, and its result
    counts only while that generation lasts.
    """

    def __init__(self, breaker: Breaker, changed: Callable[[State, State, str], None]) -> None:
        self.state: State = "closed"
        self._generation = 0
        # The current generation while the circuit is closed, and otherwise `None`. Reading it needs no lock.
        self.closed_generation: int | None = self._generation
        self._breaker = breaker
        self._changed = changed
        self._window = Window(breaker)
        # When the circuit opened, or when the latest probe began.
        self._since = 0.0
        self._probes_begun = self._probes_wanted = 0
        self.configure(breaker)

    def configure(self, breaker: Breaker) -> None:
        """Applies new settings. The state changes only if they force it, or stop forcing it."""
        before, self._breaker = self._breaker, breaker
        if (before.window, before.last_calls) != (breaker.window, breaker.last_calls) and self.state != "half_open":
            self._window = Window(breaker)
        self._fire("force_open" if breaker.force_open else "force_closed" if breaker.force_closed else "unforce")

    def admit(self, now: float) -> int | None:
        """Returns the generation for a call to carry, or `None` if the call is refused."""
        waited = now - self._since >= self._breaker.open_for
        if waited:
            self._fire("waited")
        # Each further `open_for` admits one more probe, in case an earlier one never ends.
        if self.state == "half_open" and (waited or self._probes_begun < self._breaker.trials):
            self._probes_begun += 1
            self._since = now
            return self._generation
        return self.closed_generation

    def retry_after(self, now: float) -> float:
        """Returns how long a refused caller should wait."""
        if self.state == "forced_open":
            return _FORCED_RECHECK
        elapsed = now - self._since
        remaining = self._breaker.open_for - elapsed
        # A probe is expected to last as long again as it has so far.
        return remaining if self.state == "open" else min(max(elapsed, _SHORTEST_PROBE), remaining)

    def record(self, generation: int, failed: bool, began: float, now: float) -> None:
        """Counts a call's result, and opens or closes the circuit if the rates call for it."""
        if generation != self._generation:
            return
        window, slow_after = self._window, self._breaker.slow_after
        window.add(now, failed, slow_after is not None and now - began > slow_after)
        if window.failed or window.slow or self.closed_generation is None:
            self._check_rates(now)

    def withdraw(self, generation: int) -> None:
        """Forgets a call that said nothing about the dependency, so that another may be the probe."""
        if generation == self._generation and self.state == "half_open":
            self._probes_begun -= 1

    def _check_rates(self, now: float) -> None:
        breaker, probing = self._breaker, self.state == "half_open"
        window = self._window
        calls, failed, slow = window.added - window.expired, window.failed, window.slow
        needed = min(breaker.minimum_calls, breaker.last_calls or breaker.minimum_calls)
        if calls < (min(breaker.trials, self._probes_wanted) if probing else needed):
            return
        for count, rate, word in ((failed, breaker.failure_rate, "failed"), (slow, breaker.slow_rate, "were slow")):
            if count and count / calls >= rate:
                self._since = now
                self._fire("rate_exceeded", f"{count} of {calls} calls {word}")
                return
        self._fire("probes_passed")

    def _fire(self, event: Event, why: str = "") -> None:
        before, after = self.state, TRANSITIONS.get((self.state, event))
        if after is None:
            return
        self.state, self._generation, self._probes_begun = after, self._generation + 1, 0
        self.closed_generation = self._generation if after in ("closed", "forced_closed") else None
        if after == "half_open":
            self._probes_wanted = self._breaker.trials
            self._window = Window(Breaker(last_calls=self._probes_wanted))
        elif {before, after} != {"closed", "forced_closed"}:  # Counting goes on while it is forced closed.
            self._window = Window(self._breaker)
        self._changed(before, after, why)
