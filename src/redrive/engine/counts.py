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
    # The messages that a batch settled, beyond the one that its try stands for.
    succeeded_beside: int = 0
    skipped_beside: int = 0

    def count_partial(self, succeeded: int, skipped: int) -> None:
        """A batch that was counted as unsuccessful has settled some of its messages all the same."""
        self.skipped_beside += skipped
        if succeeded:
            self.unsuccessful -= 1
            self.succeeded += 1
            self.succeeded_beside += succeeded - 1

    @property
    def in_flight(self) -> int:
        """How many tries are running."""
        return self.begun - self.succeeded - self.skipped - self.unsuccessful
