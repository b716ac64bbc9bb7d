"""Totals for metrics and the console. They are kept as plain numbers, and formatted only when someone asks."""

from collections import Counter, defaultdict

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
