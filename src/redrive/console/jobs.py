"""A replay, a discard or a release, which goes on whether or not its page stays open."""

import asyncio
import secrets
import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from redrive.console.snapshot import disk_fault
from redrive.deadletters import Progress
from redrive.deadletters.operations import Report
from redrive.errors import BROKER_ERRORS
from redrive.telemetry.redact import scrub

Work = Callable[[Report], Awaitable[Progress]]


class Job:
    """A command on dead letters that runs in a task of its own."""

    def __init__(self, verb: str, total: int, by: str, work: Work) -> None:
        self.id = secrets.token_hex(6)
        self._about = {"id": self.id, "verb": verb, "total": total, "by": by}
        self._progress = Progress("moving")
        self._fault: str | None = None
        self._is_stopping = False
        self.task = asyncio.create_task(self._run(work))

    def state(self) -> dict[str, Any]:
        """Returns the job's progress, as the page shows it."""
        progress, trial = self._progress, self._progress.trial
        stage: str = progress.stage
        if stage in ("moving", "trial"):
            stage = "stopped" if self.task.done() else "stopping" if self._is_stopping else stage
        return {
            **self._about,
            "running": not self.task.done(),
            "stage": stage,
            "done": progress.done,
            "trial": trial and {**asdict(trial), "text": trial.text},
            "not_running": progress.not_running,
            "fault": self._fault,
        }

    def stop(self) -> None:
        """Has the job end after its present batch. A second call does not cut that batch short."""
        if not self._is_stopping:
            self._is_stopping = True
            self.task.cancel()

    async def _run(self, work: Work) -> None:
        try:
            self._report(await work(self._report))
        except BROKER_ERRORS as error:
            self._fault = scrub(str(error))
        except sqlite3.Error as error:
            self._fault = disk_fault(error)

    def _report(self, progress: Progress) -> None:
        self._progress = progress
