"""A rate limit."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from redrive.errors import ConfigError
from redrive.guard.parts.stagger import Stagger
from redrive.values import Duration, seconds, whole_number

_HORIZON = 60.0


@dataclass(frozen=True, slots=True, init=False)
class Rate:
    """A rate limit: no more than `calls` calls begin in any `per` seconds."""

    calls: int
    per: float

    def __init__(self, calls: int, per: Duration = 1) -> None:
        object.__setattr__(self, "calls", whole_number(calls, "Rate's calls", least=1))
        object.__setattr__(self, "per", seconds(per, "Rate's per"))


def as_rate(value: Rate | float | None) -> Rate | None:
    """Converts the `rate` setting to a `Rate`. A bare number is calls a second."""
    if value is None or isinstance(value, Rate):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"rate must be calls a second, above zero, or Rate(calls, per); got {value!r}.")
    # Rounding down would make the period shorter than a second, and so let two bursts into one second.
    calls = math.ceil(value)
    return Rate(calls, calls / value)


class Limiter:
    """A sliding-window rate limiter. A token bucket would let twice the limit through in its first period."""

    def __init__(self) -> None:
        self._began: deque[float] = deque()
        self._stagger = Stagger(_HORIZON)
        self._promised = -math.inf

    def has_room(self, rate: Rate, now: float) -> bool:
        """Whether another call may begin now."""
        began = self._began
        while began and (began[0] + rate.per <= now or len(began) > rate.calls):
            began.popleft()
        return len(began) < rate.calls

    def remembers(self, rate: Rate, now: float) -> bool:
        """Whether any call began within the last period."""
        return bool(self._began) and now < self._began[-1] + rate.per

    def take(self, now: float) -> None:
        """Counts a call that begins now."""
        self._began.append(now)

    def give_back(self, taken_at: float) -> None:
        """Uncounts the latest call, which was not made after all."""
        if self._began and self._began[-1] == taken_at:
            self._began.pop()

    def retry_after(self, rate: Rate, now: float, chance: Callable[[], float] | None) -> float:
        """Returns how long a refused caller should wait.

        `chance` is `None` for a caller that will not come back, and then no time is reserved for it.
        """
        opening = self._began[0] + rate.per
        if chance is None:
            return opening - now
        # One caller is always sent to the very next opening. Otherwise it could go unused, because the caller that had
        # reserved it came a moment early.
        if opening != self._promised:
            self._promised = opening
            return opening - now
        return self._stagger.reserve(now, opening - now, rate.per / rate.calls, chance)
