"""Notices that many messages fail alike, whatever the error. No I/O."""

from redrive.brokers.records import Delivery
from redrive.engine.held import HeldRecord
from redrive.policy.matchers import spares_message
from redrive.policy.table import Verdict


class Brake:
    """It comes on once `limit` messages in a row have failed their first try, and any success releases it."""

    def __init__(self, limit: int | None) -> None:
        self.is_on = False
        # The messages that have failed their first try since the last success.
        self.run: set[HeldRecord] = set()
        self._limit = limit
        self._any_success = False
        # Failures that do not look like an outage's, less those that do.
        self._excess_of_bugs = 0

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

    def succeeded(self) -> None:
        """Releases the brake, and starts the count again."""
        self.is_on = False
        self.run.clear()
