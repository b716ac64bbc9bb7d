"""The breaker's state machine. It is told the time, and its guard holds the lock."""

from collections.abc import Callable
from typing import Literal

from redrive.guard.parts.breaker import Breaker
from redrive.guard.parts.window import Window

State = Literal["closed", "open", "half_open", "forced_open", "forced_closed"]
Event = Literal["too_many_bad", "waited", "trials_passed", "force_open", "force_closed", "unforce"]

# A pair that is not listed changes nothing. Nor does the result of a call that began in an earlier state:
# a slow success must not close a circuit that has opened since, nor a slow failure keep it open for longer.
TRANSITIONS: dict[tuple[State, Event], State] = {
    ("closed", "too_many_bad"): "open",
    ("open", "waited"): "half_open",
    ("half_open", "too_many_bad"): "open",
    ("half_open", "trials_passed"): "closed",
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
_SHORTEST_TRIAL = 0.02


class Circuit:
    """Each call carries a ticket, which stands for the state in which it was let through."""

    def __init__(self, breaker: Breaker, changed: Callable[[State, State, str], None]) -> None:
        self.state: State = "closed"
        self._ticket = 0
        # The ticket while every call may pass, which can be read without the lock.
        self.free_pass: int | None = self._ticket
        self._breaker = breaker
        self._changed = changed
        self._window = Window(breaker)
        # When it opened, or when the latest trial began.
        self._since = 0.0
        self._trials_begun = self._trial_size = 0
        self.configure(breaker)

    def configure(self, breaker: Breaker) -> None:
        before, self._breaker = self._breaker, breaker
        if (before.window, before.last_calls) != (breaker.window, breaker.last_calls) and self.state != "half_open":
            self._window = Window(breaker)
        self._fire("force_open" if breaker.force_open else "force_closed" if breaker.force_closed else "unforce")

    def admit(self, now: float) -> int | None:
        """A ticket, or `None` if the call is refused."""
        waited = now - self._since >= self._breaker.open_for
        if waited:
            self._fire("waited")
        # Another wait also makes up for a trial that never ends.
        if self.state == "half_open" and (waited or self._trials_begun < self._breaker.trials):
            self._trials_begun += 1
            self._since = now
            return self._ticket
        return self.free_pass

    def retry_after(self, now: float) -> float:
        if self.state == "forced_open":
            return _FORCED_RECHECK
        elapsed = now - self._since
        remaining = self._breaker.open_for - elapsed
        # A trial is expected to last as long again as it has so far.
        return remaining if self.state == "open" else min(max(elapsed, _SHORTEST_TRIAL), remaining)

    def record(self, ticket: int, failed: bool, began: float, now: float) -> None:
        if ticket != self._ticket:
            return
        window, slow_after = self._window, self._breaker.slow_after
        window.add(now, failed, slow_after is not None and now - began > slow_after)
        if window.failed or window.slow or self.free_pass is None:
            self._judge(now)

    def withdraw(self, ticket: int) -> None:
        """The call said nothing about the dependency, so another may take its place as a trial."""
        if ticket == self._ticket and self.state == "half_open":
            self._trials_begun -= 1

    def _judge(self, now: float) -> None:
        breaker, on_trial = self._breaker, self.state == "half_open"
        window = self._window
        calls, failed, slow = window.added - window.expired, window.failed, window.slow
        needed = min(breaker.minimum_calls, breaker.last_calls or breaker.minimum_calls)
        if calls < (min(breaker.trials, self._trial_size) if on_trial else needed):
            return
        for count, rate, word in ((failed, breaker.failure_rate, "failed"), (slow, breaker.slow_rate, "were slow")):
            if count and count / calls >= rate:
                self._since = now
                self._fire("too_many_bad", f"{count} of {calls} calls {word}")
                return
        self._fire("trials_passed")

    def _fire(self, event: Event, why: str = "") -> None:
        before, after = self.state, TRANSITIONS.get((self.state, event))
        if after is None:
            return
        self.state, self._ticket, self._trials_begun = after, self._ticket + 1, 0
        self.free_pass = self._ticket if after in ("closed", "forced_closed") else None
        if after == "half_open":
            self._trial_size = self._breaker.trials
            self._window = Window(Breaker(last_calls=self._trial_size))
        elif {before, after} != {"closed", "forced_closed"}:  # Counting goes on while it is forced closed.
            self._window = Window(self._breaker)
        self._changed(before, after, why)
