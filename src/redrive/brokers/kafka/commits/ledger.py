"""Which of a partition's messages are finished, from one checkpoint to the next. No I/O."""

from bisect import bisect_left

from msgspec.structs import replace

from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.crashes import State
from redrive.brokers.records import UNTRIED, Delivery


class Ledger:
    """Offsets may have gaps, so only those that were seen are ever waited for."""

    def __init__(self, restored: Checkpoint) -> None:
        # Delivered and not settled, in order. Settling is a plain `pop`.
        self.unfinished: dict[int, Delivery] = {}
        self._restored = restored
        self._unfinished_before = frozenset(restored.unfinished)
        # From here on, the restored checkpoint says nothing about a message.
        self._news_from = max(restored.end, restored.evidence.suspected, max(restored.histories, default=-1) + 1)
        self._histories = dict(restored.histories)
        self._delivered = 0
        self._suspects: set[int] = set()
        self._working = False
        self._alone: int | None = None
        self._edits = 0

    def admit(self, deliveries: list[Delivery], now: float) -> list[Delivery]:
        """Records those that are still to do, with their history, and returns them."""
        if deliveries and deliveries[0].position < self._news_from:
            deliveries = [delivery for delivery in deliveries if self._restore(delivery, now)]
        unfinished = self.unfinished
        for delivery in deliveries:
            unfinished[delivery.position] = delivery
        self._delivered += len(deliveries)
        return deliveries

    def remember(self, delivery: Delivery) -> None:
        position = delivery.position
        if position not in self.unfinished:
            return
        before = self._histories.get(position, (UNTRIED, False))[0].crashes
        if delivery.tries.crashes > before:
            self._alone = position
        elif self._alone == position:
            self._alone = None
        self._histories[position] = (delivery.tries, delivery.suspect)
        self._edits += 1

    def version(self) -> tuple[int, int, int]:
        """It changes whenever a message is delivered, settled or remembered."""
        return self._delivered, len(self.unfinished), self._edits

    def checkpoint(self, position: int, *, closed: bool = False) -> Checkpoint:
        """`position` is the offset before which everything has been passed to `admit`."""
        restored = self._restored
        unfinished = list(self.unfinished)
        if position < restored.end:
            unfinished += restored.unfinished[bisect_left(restored.unfinished, position) :]
        end = max(position, restored.end)
        self._histories = {
            offset: history
            for offset, history in self._histories.items()
            if offset >= position or offset in self.unfinished
        }
        state = self._state()
        evidence = replace(
            restored.evidence,
            state="closed" if closed else state,
            stalls=0 if self._working else restored.evidence.stalls,
        )
        offset = unfinished[0] if unfinished else end
        histories = {found: history for found, history in self._histories.items() if found >= offset}
        return replace(restored, offset=offset, end=end, unfinished=unfinished, histories=histories, evidence=evidence)

    def _restore(self, delivery: Delivery, now: float) -> bool:
        """False if it was finished before this assignment."""
        position = delivery.position
        if position < self._restored.end and position not in self._unfinished_before:
            return False
        delivery.tries, marked = self._histories.get(position, (delivery.tries, False))
        # A retry that is not yet due has never run.
        accused = position < self._restored.evidence.suspected and delivery.due <= now
        delivery.suspect = marked or accused or delivery.tries.crashes > 0
        if delivery.suspect:
            self._suspects.add(position)
        return True

    def _state(self) -> State:
        if not self._working:
            finished = self._delivered - len(self.unfinished)
            self._working = finished > len(self._suspects.difference(self.unfinished))
        if self._alone in self.unfinished:
            return "alone"
        return "working" if self._working else "open"


def bound_of_first(checkpoint: Checkpoint, count: int) -> int:
    """The offset after the first `count` unfinished messages, taking the unread part of the log to have no gaps."""
    unfinished = checkpoint.unfinished
    return unfinished[count] if count < len(unfinished) else checkpoint.end + count - len(unfinished)
