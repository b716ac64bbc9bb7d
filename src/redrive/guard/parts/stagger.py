"""Tells refused callers when to come back, so that thousands do not return at once."""

import math
from collections.abc import Callable

_QUIET_SPELL = 1.0


class Stagger:
    """A schedule that staggers the return of refused callers.

    Each is given a time `gap` after the previous one's. Once `horizon` is full, times within it are drawn at random.
    """

    def __init__(self, horizon: float) -> None:
        self._horizon = horizon
        self._next = self._last_asked = -math.inf

    def reserve(self, now: float, soonest: float, gap: float, chance: Callable[[], float]) -> float:
        """Reserves a time for one caller and returns its wait, which is at least `soonest`."""
        # Many callers never come back, so the reservations are dropped after a spell with no refusal.
        if abs(now - self._last_asked) > max(_QUIET_SPELL, 8 * gap):
            self._next = -math.inf
        self._last_asked = now
        wait = max(self._next - now, soonest)
        if wait > soonest + self._horizon:
            return soonest + self._horizon * chance()
        self._next = now + wait + gap
        return wait
