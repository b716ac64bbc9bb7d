"""Which of a partition's messages are finished, from one checkpoint to the next. No I/O."""

from bisect import bisect_left
from collections.abc import Mapping

from msgspec.structs import replace

from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.crashes import State
from redrive.brokers.records import UNTRIED, Batch, Delivery, FailureRecord, History
from redrive.brokers.shared.suspicion import has_ended_a_process, must_run_alone

_NO_HISTORY = History()


class Ledger:
    """One partition's unfinished messages. Offsets may have gaps, so only those that were seen are waited for."""

    def __init__(self, restored: Checkpoint) -> None:
        # The deliveries that are not settled, in order. To settle one is to remove it.
        self.unfinished: dict[int, Delivery] = {}
        self._restored = restored
        self._unfinished_before = frozenset(restored.unfinished)
        # From here on, the restored checkpoint says nothing about a message.
        self._restored_until = max(restored.end, restored.evidence.suspected, max(restored.histories, default=-1) + 1)
        self._histories = dict(restored.histories)
        self._delivered = 0
        # Finishing one of these does not show that the process can get through ordinary work.
        self._suspects: set[int] = set()
        self._working = False
        self._alone: int | None = None
        self._edits = 0

    def admit(self, deliveries: list[Delivery], failures: Mapping[int, FailureRecord | None], now: float) -> Batch:
        """Records and returns those that are still to do. `failures` has an entry for each retry, by offset."""
        histories = []
        if failures or (deliveries and deliveries[0].position < self._restored_until):
            deliveries = [delivery for delivery in deliveries if not self._was_finished(delivery.position)]
            for delivery in deliveries:
                history = self._history(delivery.position, failures.get(delivery.position), now)
                if failures or history != _NO_HISTORY:
                    histories.append((delivery, history))
        unfinished = self.unfinished
        for delivery in deliveries:
            unfinished[delivery.position] = delivery
        self._delivered += len(deliveries)
        return Batch(deliveries, histories)

    def annotate(self, delivery: Delivery) -> None:
        """Keeps the delivery's tries, and whether it is a suspect, for the next checkpoint."""
        position = delivery.position
        if position not in self.unfinished:
            return
        before = self._histories.get(position, (UNTRIED, False))[0]
        if must_run_alone(before) and delivery.tries.crashes > before.crashes:
            self._alone = position
        elif self._alone == position:
            self._alone = None
        self._histories[position] = (delivery.tries, delivery.suspect)
        self._edits += 1

    def version(self) -> tuple[int, int, int]:
        """A value that changes whenever a message is delivered, settled or annotated."""
        return self._delivered, len(self.unfinished), self._edits

    def checkpoint(self, position: int, *, closed: bool = False) -> Checkpoint:
        """What a commit would say now. Everything before `position` has been passed to `admit`."""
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

    def _was_finished(self, position: int) -> bool:
        return position < self._restored.end and position not in self._unfinished_before

    def _history(self, position: int, record: FailureRecord | None, now: float) -> History:
        tries, suspect = self._histories.get(position, (None, False))
        # A retry that is not yet due has never run.
        is_waiting = record is not None and record.route in ("retry", None) and record.failure.due > now
        # The evidence counts no further than two.
        unclean_ends = 2 if position < self._restored.evidence.suspected and not is_waiting else 0
        if suspect or unclean_ends or (tries and has_ended_a_process(tries)):
            self._suspects.add(position)
        return History(record, tries, suspect, unclean_ends)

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
