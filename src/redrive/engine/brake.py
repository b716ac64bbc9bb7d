"""Notices that many messages fail alike, whatever the error. No I/O."""

from collections.abc import Callable
from itertools import takewhile

from redrive.brokers.records import Delivery
from redrive.engine.held import HeldRecord
from redrive.policy.matchers import spares_message
from redrive.policy.steps import Retry
from redrive.policy.table import Verdict

# Fewer messages than this may each have a fault of their own, however many wait behind them.
_FEWEST_ALIKE = 5
# How long after their number last grew it may still be growing: at first, and once it has kept a ladder from ending.
# The first is shorter than the ladder, so that one burst of bad messages ends on time.
_FIRST_LULL, _LONGEST_LULL = 1.0, 5.0


class Brake:
    """One consumer's brake. It comes on once `limit` messages in a row fail their first try, and a success releases it.

    The default ladder for an unforeseen error may end before that many can fail, if they arrive slowly or share a few
    keys. So that ladder does not end while more keep coming, and the messages that wait behind the failing ones count.
    """

    def __init__(self, limit: int | None, *, counts_waiting: bool) -> None:
        self.is_on = False
        # The messages that have failed their first try since the last success.
        self.run: set[HeldRecord] = set()
        self._limit = limit
        self._counts_waiting = counts_waiting
        self._any_success = False
        # Failures that do not look like an outage's, less those that do.
        self._excess_of_bugs = 0
        # The messages on that ladder, oldest first, each with how many tries had begun when it first failed.
        self._unforeseen: dict[HeldRecord, int] = {}
        # How many they were when last counted, with those behind them, and when that number last grew.
        self._affected = 0
        self._grew_at = 0.0
        self._lull = _FIRST_LULL

    @property
    def blames_release(self) -> bool:
        """Whether this process has only ever failed, and mostly not as in an outage."""
        return self.is_on and not self._any_success and self._excess_of_bugs > 0

    def failed(self, delivery: Delivery, record: HeldRecord, verdict: Verdict, successes: int) -> None:
        """Notes a failed try, before it is charged. `successes` is how many the consumer has had in this process."""
        if self._limit is None:
            return
        self._any_success = successes > 0
        if not successes:
            self._excess_of_bugs += -1 if verdict.pause or spares_message(verdict.chain[0]) else 1
        # A message whose charges an earlier process took back starts afresh, or each restart would cost it a try.
        is_first = not (record.failures or delivery.replayed or any(delivery.tries.charged))
        if is_first and len(self.run) < self._limit:
            self.run.add(record)
        self.is_on |= is_first and len(self.run) >= self._limit

    def defers_ending(
        self,
        record: HeldRecord,
        verdict: Verdict,
        count_behind: Callable[[HeldRecord], int],
        *,
        begun: int,
        proven: int,
        now: float,
    ) -> bool:
        """Notes an unforeseen failure, and returns whether its ladder must not end yet. It may put the brake on.

        `begun` tries have begun, and `proven` is the number of the latest-begun that has succeeded.
        """
        if self._limit is None or self.is_on:
            return False
        unforeseen = self._unforeseen
        self._forget_before(proven)
        is_last_try = not isinstance(verdict.step, Retry)
        if not record.failures:
            if len(unforeseen) < self._limit:
                unforeseen[record] = begun
            # Its earlier tries were in another process, and this one has yet to see whether others fail too.
            return is_last_try
        if proven > record.failed_at_try:
            return False

        held = [each for each in unforeseen if each.holder]
        affected = len(held) + (sum(map(count_behind, held)) if self._counts_waiting else 0)
        if affected > self._affected:
            self._grew_at = now
        self._affected = affected
        if not is_last_try or len(held) < _FEWEST_ALIKE:
            return False
        if affected >= self._limit:
            self.is_on = True
            self.run.update(unforeseen)
        elif now - self._grew_at >= self._lull:
            return False
        self._lull = _LONGEST_LULL
        return True

    def succeeded(self) -> None:
        """Releases the brake, and starts the count again."""
        self.is_on = False
        self.run.clear()

    def _forget_before(self, proven: int) -> None:
        """Forgets the messages that failed before that try began, and those that are no longer held."""
        unforeseen = self._unforeseen
        for stale in list(takewhile(lambda each: not each.holder or unforeseen[each] < proven, unforeseen)):
            del unforeseen[stale]
        if not unforeseen:
            self._affected, self._lull = 0, _FIRST_LULL
