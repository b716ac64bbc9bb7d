"""An injected fault, and how long it lasts."""

import math
import threading
from collections.abc import Callable
from typing import Self

from redrive.values import Duration, seconds, whole_number


class Fault:
    """An injected fault.

    It lasts until it has struck `times` times, `duration` has passed, `end` is called or its `with` block is left.
    """

    def __init__(self, now: Callable[[], float], times: int | None = None, duration: Duration | None = None) -> None:
        self.strikes = 0
        self._now = now
        self._times = math.inf if times is None else whole_number(times, "times", least=0)
        self._until = math.inf if duration is None else now() + seconds(duration, "duration")
        # Plain handlers meet faults on their own threads.
        self._lock = threading.Lock()

    @property
    def active(self) -> bool:
        """Whether the fault still lasts."""
        return self.strikes < self._times and self._now() < self._until

    def strike(self) -> bool:
        """Whether the fault applies now. If so, that is counted."""
        with self._lock:
            applies = self.active
            self.strikes += applies
        return applies

    def end(self) -> None:
        """Ends the fault now."""
        self._times = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
