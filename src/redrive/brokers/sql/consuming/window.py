"""How many messages to lease ahead of the handlers."""

from collections.abc import Collection

PERIOD = 0.2


class Window:
    """The leased messages that wait for a worker. Its size is what the workers got through in the last period or two.

    All that is leased when a process dies comes under suspicion, so leasing more has a price. A message that has
    failed, or has been held for two periods, is waiting for something other than a worker and takes no room.
    """

    def __init__(self, concurrency: int) -> None:
        self._least = max(4 * concurrency, 16)
        self._period = 0
        self._recent: set[int] = set()
        self._earlier: set[int] = set()
        self._progress = 0
        self._earlier_progress = 0

    @property
    def size(self) -> int:
        """How many messages may be in the window."""
        return max(self._least, self._progress, self._earlier_progress)

    @property
    def used(self) -> int:
        """How many messages are in it."""
        return len(self._recent) + len(self._earlier)

    def advance(self, now: float) -> None:
        """Drops the messages that have been in it for two periods."""
        period = int(now / PERIOD)
        for _ in range(min(period - self._period, 2)):
            self._earlier, self._recent = self._recent, set()
            self._earlier_progress, self._progress = self._progress, 0
        self._period = period

    def enter(self, messages: Collection[int]) -> None:
        """Adds messages that were just leased."""
        self._recent.update(messages)

    def leave(self, messages: Collection[int]) -> None:
        """Removes messages that have finished or failed."""
        self._progress += len(messages)
        self._recent.difference_update(messages)
        self._earlier.difference_update(messages)
