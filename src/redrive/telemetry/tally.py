"""Totals for metrics and the console. They are kept as plain numbers, and formatted only when someone asks."""

from collections import Counter, defaultdict
from collections.abc import Callable

from redrive.telemetry.events import Event, GaveUp, RetryScheduled


class Tally:
    """Counts events, by consumer."""

    def __init__(self) -> None:
        self.retries: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.gave_up: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def count(self, event: Event) -> None:
        if isinstance(event, RetryScheduled):
            self.retries[event.consumer][event.how] += 1
        elif isinstance(event, GaveUp):
            self.gave_up[event.consumer][event.outcome] += 1


class Stopwatch:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._since: float | None = None
        self._earlier = 0.0

    def start(self) -> None:
        if self._since is None:
            self._since = self._now()

    def stop(self) -> None:
        self._earlier, self._since = self.total, None

    @property
    def current(self) -> float:
        """Zero while it is stopped."""
        return 0.0 if self._since is None else self._now() - self._since

    @property
    def total(self) -> float:
        return self._earlier + self.current
