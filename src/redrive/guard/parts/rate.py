"""A rate limit."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from redrive.errors import ConfigError
from redrive.guard.parts.turns import Turns
from redrive.values import Duration, seconds, whole_number

_HORIZON = 60.0


@dataclass(frozen=True, slots=True, init=False)
class Rate:
    """No more than `calls` calls begin in any `per` seconds."""

    calls: int
    per: float

    def __init__(self, calls: int, per: Duration = 1) -> None:
        object.__setattr__(self, "calls", whole_number(calls, "Rate's calls", least=1))
        object.__setattr__(self, "per", seconds(per, "Rate's per"))


def as_rate(value: Rate | float | None) -> Rate | None:
    """A bare number is calls a second."""
    if value is None or isinstance(value, Rate):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"rate must be calls a second, above zero, or Rate(calls, per); got {value!r}.")
    calls = math.ceil(value)  # Rounded down, the period would be under a second, and a second would hold two bursts.
    return Rate(calls, calls / value)


class Limiter:
    """Keeps the times of recent calls. A token bucket would let twice the limit through in its first period."""

    def __init__(self) -> None:
        self._began: deque[float] = deque()
        self._turns = Turns(_HORIZON)
        self._promised = -math.inf

    def has_room(self, rate: Rate, now: float) -> bool:
        began = self._began
        while began and (began[0] + rate.per <= now or len(began) > rate.calls):
            began.popleft()
        return len(began) < rate.calls

    def take(self, now: float) -> None:
        self._began.append(now)

    def give_back(self, taken_at: float) -> None:
        """For a call that was not made after all."""
        if self._began and self._began[-1] == taken_at:
            self._began.pop()

    def retry_after(self, rate: Rate, now: float, chance: Callable[[], float] | None) -> float:
        """Without `chance` the caller will not return, and is given no turn."""
        opening = self._began[0] + rate.per
        if chance is None:
            return opening - now
        # One caller is sent to the very next opening, lest it go unused because its owner came a moment early.
        if opening != self._promised:
            self._promised = opening
            return opening - now
        return self._turns.book(now, opening - now, rate.per / rate.calls, chance)
