"""The recent results on which a breaker decides."""

import math
from collections import deque

from redrive.guard.breaker import Breaker

_BUCKETS = 20


class Window:
    """Totals over the last `last_calls` calls, or else over `window` seconds, which expire a twentieth at a time."""

    __slots__ = ("_bucket_ends", "_by_count", "_marks", "_span", "_width", "added", "failed", "slow")

    def __init__(self, breaker: Breaker) -> None:
        self._by_count = breaker.last_calls is not None
        self._span = breaker.last_calls or breaker.window
        self._width = 1 if self._by_count else breaker.window / _BUCKETS
        # Running totals, so that a call adds to one number. Each bucket marks its start and the totals until then.
        self.added = self.failed = self.slow = 0
        self._marks: deque[tuple[float, int, int, int]] = deque()
        self._bucket_ends = -math.inf

    def add(self, now: float, failed: bool, slow: bool) -> bool:
        """Returns whether the window holds any failed or slow call."""
        position = self.added if self._by_count else now
        marks = self._marks
        if position >= self._bucket_ends:
            self._bucket_ends = position + self._width
            marks.append((position, self.added, self.failed, self.slow))
        while position - marks[0][0] >= self._span:
            marks.popleft()
        self.added += 1
        if failed or slow:
            self.failed += failed
            self.slow += slow
        oldest = marks[0]
        return self.failed != oldest[2] or self.slow != oldest[3]

    def totals(self) -> tuple[int, int, int]:
        """Calls, failed calls and slow calls, as of the last one added."""
        _, added, failed, slow = self._marks[0]
        return self.added - added, self.failed - failed, self.slow - slow
