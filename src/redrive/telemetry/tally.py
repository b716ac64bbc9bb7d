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
        """Adds an event to its consumer's totals."""
        if isinstance(event, RetryScheduled):
            self.retries[event.consumer][event.how] += 1
        elif isinstance(event, GaveUp):
            self.gave_up[event.consumer][event.outcome] += 1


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
