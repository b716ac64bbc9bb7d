"""The recent results on which a breaker decides."""

import math
from collections import deque

from redrive.guard.parts.breaker import Breaker

_BUCKETS = 20


class Window:
    """A sliding window of results: the last `last_calls` calls, or else those of the last `window` seconds.

    A window of time expires a twentieth at a time.
    """

    __slots__ = (
        "_buckets",
        "_by_count",
        "_ends",
        "_next_move",
        "_span",
        "_width",
        "added",
        "expired",
        "failed",
        "slow",
    )

    def __init__(self, breaker: Breaker) -> None:
        self._by_count = breaker.last_calls is not None
        self._span = breaker.last_calls or breaker.window
        self._width = 1 if self._by_count else breaker.window / _BUCKETS
        # `failed` and `slow` count only the calls that are still in the window.
        self.added = self.expired = self.failed = self.slow = 0
        # Each bucket holds where it begins, how many calls came before it, and its counts of failed and slow calls.
        self._buckets: deque[tuple[float, int, list[int]]] = deque()
        self._ends = self._next_move = -math.inf

    def add(self, now: float, failed: bool, slow: bool) -> None:
        """Adds one call's result, and expires the results that have left the window."""
        position = self.added if self._by_count else now
        if position >= self._next_move:
            self._move_to(position)
        self.added += 1
        if failed or slow:
            bad = self._buckets[-1][2]
            bad[0] += failed
            bad[1] += slow
            self.failed += failed
            self.slow += slow

    def _move_to(self, position: float) -> None:
        buckets = self._buckets
        if position >= self._ends:
            self._ends = position + self._width
            buckets.append((position, self.added, [0, 0]))
        while len(buckets) > 1 and position >= buckets[0][0] + self._span:
            failed, slow = buckets.popleft()[2]
            self.failed -= failed
            self.slow -= slow
        self.expired = buckets[0][1]
        self._next_move = min(self._ends, buckets[0][0] + self._span)
