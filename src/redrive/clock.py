"""The sources of time and chance, which tests can replace, and a stopwatch that runs on them."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Clock:
    """The sources of monotonic time, epoch time and random numbers."""

    now: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time
    chance: Callable[[], float] = random.random


class Stopwatch:
    """A timer that adds up the periods for which it has run."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._since: float | None = None
        self._earlier = 0.0

    def start(self) -> None:
        """Begins a period, unless one is running."""
        if self._since is None:
            self._since = self._now()

    def stop(self) -> None:
        """Ends the running period, if there is one."""
        self._earlier, self._since = self.total, None

    @property
    def current(self) -> float:
        """The length of the running period, or zero if there is none."""
        return 0.0 if self._since is None else self._now() - self._since

    @property
    def total(self) -> float:
        """The length of all the periods together."""
        return self._earlier + self.current
