"""What one console holds between requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from redrive.brokers.shared.broker import Broker
from redrive.console.jobs import Job
from redrive.console.monitor import Monitor
from redrive.console.scans import Scan, Scans
from redrive.consumer import Consumer
from redrive.control.fleet import Fleet
from redrive.deadletters import DeadLetters, Filter, Progress
from redrive.deadletters.operations import TRIAL
from redrive.extras import needs_extra

with needs_extra("http"):
    from litestar.exceptions import HTTPException


class JobRequest(Struct, forbid_unknown_fields=True):
    """A replay, discard or release that an operator has confirmed."""

    verb: Literal["replay", "discard", "release", "release_missing"]
    scan: str
    # How many letters or keys the confirmation spoke of.
    count: Annotated[int, Meta(ge=1)]
    # Every letter of the scan, unless a cause narrows it, or a letter's consumer and id do.
    cause: str | None = None
    letter: tuple[str, str] | None = None
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    trial: bool = True


class ConsoleState:
    """What one console holds between requests. `about` is what the page shows of the app's code."""

    def __init__(self, fleet: Fleet, broker: Broker, consumers: Sequence[Consumer], about: Mapping[str, Any]) -> None:
        self.about = about
        self.monitor = Monitor(fleet, broker)
        self.letters = DeadLetters(broker, consumers)
        self.scans = Scans(self.letters)
        self.job: Job | None = None
        self._broker = broker

    @asynccontextmanager
    async def open(self) -> AsyncIterator[asyncio.Task[None]]:
        """Polls the app during the block. The task that it yields ends only if that fails."""
        polling = asyncio.create_task(self.monitor.run())
        try:
            yield polling
        finally:
            polling.cancel()
            await asyncio.wait([polling])
            if self.job:
                await self.job.stop()
            await self.scans.close()
            await self._broker.close()

    def scan(self, id: str) -> Scan:
        """Returns the scan with this id, or refuses the request if it has been replaced."""
        if scan := self.scans.get(id):
            return scan
        raise HTTPException(status_code=410, detail="This listing is out of date, so nothing was changed. Refresh it.")

    def begin(self, task: JobRequest, by: str) -> Job:
        """Starts a job on exactly the letters that the operator confirmed."""
        scan = self.scan(task.scan)
        if self.job and not self.job.task.done():
            raise HTTPException(
                status_code=409, detail="Another replay, discard or release is under way. Wait, or stop it."
            )
        if task.letter is None and (not scan.task.done() or scan.fault):
            raise HTTPException(status_code=409, detail="The listing is not complete. Wait for it, or refresh it.")
        work = self._work(task, scan)
        self.job = Job(task.verb, task.count, lambda report: work(by=by, report=report))
        return self.job

    def _work(self, task: JobRequest, scan: Scan) -> Callable[..., Awaitable[Progress]]:
        if task.verb == "release_missing":
            _check_count(task, len(scan.missing))
            return partial(self.letters.release_missing, scan.missing)
        lines = [line for line in scan.lines(task.cause) if task.letter in (None, (line.consumer, line.id))]
        if task.verb == "release" and task.letter is None:
            lines = [line for line in lines if line.parked is not None]
        _check_count(task, len(lines))
        chosen = Filter.exactly([(line.consumer, line.id) for line in lines])
        if task.verb == "replay":
            return partial(self.letters.replay, chosen, rate=task.rate, trial=TRIAL if task.trial else 0)
        return partial(self.letters.discard if task.verb == "discard" else self.letters.release, chosen)


def _check_count(task: JobRequest, count: int) -> None:
    if count != task.count:
        detail = f"You confirmed {task.count:,}, but that choice holds {count:,}. Nothing was changed."
        raise HTTPException(status_code=409, detail=detail)
