"""Tells refused callers when to come back, so that thousands do not return at once."""

import math
from collections.abc import Callable

_QUIET_SPELL = 1.0


class Turns:
    """Gives each caller a time `gap` after the last one's. Past `horizon`, times are drawn by chance within it."""

    def __init__(self, horizon: float) -> None:
        self._horizon = horizon
        self._next = self._last_asked = -math.inf

    def book(self, now: float, soonest: float, gap: float, chance: Callable[[], float]) -> float:
        """Returns the wait, which is at least `soonest`."""
        # Many callers never come back. After a spell with no refusal, their turns are given out again.
        if abs(now - self._last_asked) > max(_QUIET_SPELL, 8 * gap):
            self._next = -math.inf
        self._last_asked = now
        wait = max(self._next - now, soonest)
        if wait > soonest + self._horizon:
            return soonest + self._horizon * chance()
        self._next = now + wait + gap
        return wait
