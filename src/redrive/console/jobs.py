"""A replay, a discard or a release, which goes on whether or not its page stays open."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from redrive.deadletters import Progress
from redrive.errors import BROKER_ERRORS
from redrive.telemetry.redact import scrub


class Job:
    """A command on dead letters that runs in a task of its own."""

    def __init__(
        self, verb: str, total: int, work: Callable[[Callable[[Progress], None]], Awaitable[Progress]]
    ) -> None:
        self.id = secrets.token_hex(6)
        self._verb = verb
        self._total = total
        self._progress = Progress("moving")
        self._fault: str | None = None
        self.task = asyncio.create_task(self._run(work))

    def state(self) -> dict[str, Any]:
        """Returns the job's progress, as the page shows it."""
        progress, trial = self._progress, self._progress.trial
        cut_short = self.task.done() and progress.stage in ("moving", "trial")
        return {
            "id": self.id,
            "verb": self._verb,
            "running": not self.task.done(),
            "stage": "stopped" if cut_short else progress.stage,
            "done": progress.done,
            "total": self._total,
            "trial": trial
            and {"size": trial.size, "text": trial.text, "error": trial.error, "has_consumer": trial.has_consumer},
            "fault": self._fault,
        }

    async def stop(self) -> None:
        """Ends the job after its present batch."""
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self, work: Callable[[Callable[[Progress], None]], Awaitable[Progress]]) -> None:
        try:
            self._report(await work(self._report))
        except BROKER_ERRORS as error:
            self._fault = scrub(str(error))

    def _report(self, progress: Progress) -> None:
        self._progress = progress
