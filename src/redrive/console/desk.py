"""What one console holds between requests."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from redrive.brokers.shared.broker import Broker
from redrive.console.jobs import Job
from redrive.console.surveys import Survey, Surveys
from redrive.console.watch import Watch
from redrive.consumer import Consumer
from redrive.control.fleet import Fleet, operator
from redrive.deadletters import DeadLetters, Filter
from redrive.deadletters.office import TRIAL
from redrive.extras import needs_extra

with needs_extra("http"):
    from litestar.exceptions import HTTPException


class Task(Struct, forbid_unknown_fields=True):
    """A replay or discard that an operator has confirmed."""

    verb: Literal["replay", "discard"]
    survey: str
    # How many letters the confirmation spoke of.
    count: Annotated[int, Meta(ge=1)]
    # Every letter of the survey, unless a cause narrows it, or a letter's consumer and id do.
    cause: str | None = None
    letter: tuple[str, str] | None = None
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    trial: bool = True


class Desk:
    """`about` is what the page shows of the app's code."""

    def __init__(self, fleet: Fleet, broker: Broker, consumers: Sequence[Consumer], about: Mapping[str, Any]) -> None:
        self.about = about
        self.watch = Watch(fleet, broker, consumers)
        self.office = DeadLetters(broker, consumers)
        self.surveys = Surveys(self.office)
        self.job: Job | None = None
        self.by = f"{operator()} (console)"
        self._broker = broker

    @asynccontextmanager
    async def open(self) -> AsyncIterator[asyncio.Task[None]]:
        """The task ends only if it fails."""
        watching = asyncio.create_task(self.watch.run())
        try:
            yield watching
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            if self.job:
                await self.job.stop()
            await self.surveys.close()
            await self._broker.close()

    def survey(self, id: str) -> Survey:
        if survey := self.surveys.get(id):
            return survey
        raise HTTPException(status_code=410, detail="This listing is out of date, so nothing was changed. Refresh it.")

    def begin(self, task: Task) -> Job:
        survey = self.survey(task.survey)
        if self.job and not self.job.task.done():
            raise HTTPException(status_code=409, detail="Another replay or discard is under way. Wait, or stop it.")
        if task.letter is None and (not survey.task.done() or survey.fault):
            raise HTTPException(status_code=409, detail="The listing is not complete. Wait for it, or refresh it.")
        letters = [(line.consumer, line.id) for line in survey.lines(task.cause)]
        letters = [letter for letter in letters if task.letter in (None, letter)]
        if len(letters) != task.count:
            detail = f"You confirmed {task.count:,}, but that choice holds {len(letters):,}. Nothing was changed."
            raise HTTPException(status_code=409, detail=detail)
        chosen = Filter.exactly(letters)
        replay = partial(self.office.replay, rate=task.rate, trial=TRIAL if task.trial else 0)
        act = replay if task.verb == "replay" else self.office.discard
        self.job = Job(task.verb, len(letters), lambda report: act(chosen, by=self.by, report=report))
        return self.job
