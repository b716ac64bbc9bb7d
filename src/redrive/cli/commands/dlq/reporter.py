"""Shows a command's progress on standard error: a bar on a terminal, or else a line now and then."""

import time
from typing import Self

from rich import progress as bars

from redrive.cli.terminal import err, remark
from redrive.deadletters import Progress, Trial
from redrive.values import spell_duration

_LINE_INTERVAL = 5.0


class Reporter:
    """A progress display for one command. Call it with each `Progress`."""

    def __init__(self, doing: str, target: str, wait: float = 0.0) -> None:
        self.done = 0
        self._doing = doing
        self._target = target
        self._wait = wait
        self._announced: set[tuple[str, bool]] = set()
        self._line_at = time.monotonic()
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(20), bars.TimeElapsedColumn()
        self._bar = bars.Progress(
            *columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
        )
        self._task = self._bar.add_task(doing, total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if err.is_terminal:
            self._bar.stop()
        if kind and self.done:
            remark("Note", f"Stopped after {self.done:,}. The rest are untouched; run the command again to go on.")

    def __call__(self, progress: Progress) -> None:
        """Shows the latest progress."""
        self.done = progress.done
        text = f"{self._doing} {progress.done:,}" + (f" of {progress.total:,}" if progress.total else "")
        if progress.stage == "trial" and progress.trial:
            self._announce(progress.trial)
            text = f"Trial: {progress.trial.text}"
        self._bar.update(self._task, description=text, completed=progress.done, total=progress.total)
        if not err.is_terminal and time.monotonic() - self._line_at > _LINE_INTERVAL:
            self._line_at = time.monotonic()
            err.print(text)

    def _announce(self, trial: Trial) -> None:
        if (trial.consumer, True) not in self._announced:
            limit = spell_duration(self._wait)
            remark(
                "Note",
                f"Sent a trial batch of {trial.size:,}. Waiting up to {limit} for {trial.consumer} to handle it.",
            )
        if not trial.has_consumer and (trial.consumer, False) not in self._announced:
            remark(
                "Warning",
                f"No consumer is running. Start it (`redrive run {self._target}`) and this goes on by itself. "
                "Or stop this, and pass --trial 0 to queue every letter untried.",
            )
        self._announced |= {(trial.consumer, True), (trial.consumer, trial.has_consumer)}
