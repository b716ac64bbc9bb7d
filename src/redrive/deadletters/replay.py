"""The course of one replay: for each consumer a trial, its result, and then the rest."""

from collections.abc import Callable, Iterable
from functools import partial

from redrive.brokers.shared.audit import Verb
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.deadletters.filters import Filter
from redrive.deadletters.moving import Mover
from redrive.deadletters.progress import Progress, Stage, Trial
from redrive.deadletters.trial import TrialBatch, TrialSample

# With no consumer running a trial can learn nothing, and this many are too few to do harm.
FEW = 100


class Replay:
    """One replay. Its arguments are those of `DeadLetters.replay`."""

    def __init__(
        self,
        chosen: Filter,
        *,
        by: str,
        rate: float | None,
        trial: int,
        wait: float | None,
        verify: bool,
        body: bytes | None,
        report: Callable[[Progress], None],
    ) -> None:
        self._chosen, self._body = chosen, body
        self._trial, self._wait, self._verify = trial, wait, verify
        self._report = report
        verb: Verb = "replay" if body is None else "edit"
        self._mover = Mover(verb, by, chosen, rate, lambda: report(self._progress("moving")))
        self._total = chosen.size
        self._verdict: Trial | None = None

    async def run(self, boxes: Iterable[tuple[str, DeadLetterBox]]) -> Progress:
        """Replays each consumer's letters in turn, and stops at the first trial that does not succeed."""
        mover, not_running = self._mover, []
        for consumer, box in boxes:
            before = mover.done
            rest = await self._try(consumer, box) if self._trial else self._chosen
            if (verdict := self._verdict) and verdict.handled < verdict.size:
                return self._progress("failed" if verdict.failed else "undecided")
            if rest:
                await mover.move_all(consumer, box, rest, partial(box.resend, body=self._body))
            if self._verify and mover.done > before and not await box.has_consumer():
                not_running.append(consumer)
            if self._body is not None and mover.done:
                break  # Another consumer may have a letter with the same id.
        return Progress("done", mover.done, mover.done, self._verdict, tuple(not_running))

    async def _try(self, consumer: str, box: DeadLetterBox) -> Filter | None:
        """Sends a consumer its trial, waits for the result if that is of use, and returns the letters that are left."""
        batch, sample = TrialBatch(consumer, box, self._body), TrialSample(consumer, box, self._trial)
        left = await self._mover.move(consumer, box, self._chosen, batch.send, sample)
        self._total = max(self._total or 0, self._mover.done + len(left))
        is_many = bool(left) and batch.state.size + len(left) > FEW
        is_wanted = bool(left) or (self._verify and batch.state.size > 0)
        if is_many or (is_wanted and await box.has_consumer()):
            self._verdict = await batch.watch(self._wait, lambda state: self._report(self._progress("trial", state)))
        return Filter(letters={consumer: left}) if left else None

    def _progress(self, stage: Stage, trial: Trial | None = None) -> Progress:
        done = self._mover.done
        return Progress(stage, done, self._total and max(self._total, done), trial or self._verdict)
