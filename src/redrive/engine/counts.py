"""How a consumer's tries have ended."""

from dataclasses import dataclass


@dataclass(slots=True)
class Counts:
    """Totals since the process began."""

    begun: int = 0
    succeeded: int = 0
    skipped: int = 0
    # Failed, or cancelled by a shutdown or a rebalance.
    unsuccessful: int = 0

    @property
    def in_flight(self) -> int:
        """How many tries are running."""
        return self.begun - self.succeeded - self.skipped - self.unsuccessful
