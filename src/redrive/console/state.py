"""What one console holds between requests."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from redrive.brokers.shared.broker import Broker
from redrive.console.jobs import Job
from redrive.console.listing import Listing
from redrive.console.monitor import Monitor
from redrive.console.scans import Scans
from redrive.consumer import Consumer
from redrive.control.fleet import Fleet
from redrive.deadletters import DeadLetters, Filter, MissingLetters, Progress
from redrive.deadletters.operations import TRIAL, Report
from redrive.extras import needs_extra

with needs_extra("http"):
    from litestar.exceptions import HTTPException


class Edit(Struct, forbid_unknown_fields=True):
    """A letter's new body, and the encoding that the old one had."""

    text: str
    encoding: Literal["utf-8", "latin-1"]


class JobRequest(Struct, forbid_unknown_fields=True):
    """A replay, discard or release that an operator has confirmed."""

    verb: Literal["replay", "discard", "release", "release_missing"]
    # How many letters or keys the confirmation spoke of.
    count: Annotated[int, Meta(ge=1)]
    # Every letter of this listing, unless a cause narrows it.
    scan: str = ""
    cause: str | None = None
    # Or else these letters, each given by its consumer and id.
    letters: frozenset[tuple[str, str]] | None = None
    edit: Edit | None = None
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    trial: bool = True


class ConsoleState:
    """What one console holds between requests. `about` is what the page shows of the app's code."""

    def __init__(self, fleet: Fleet, broker: Broker, consumers: Sequence[Consumer], about: Mapping[str, Any]) -> None:
        self.about = about
        self.monitor = Monitor(fleet, broker)
        self.letters = DeadLetters(broker, consumers)
        self.scans = Scans(self.letters, self.monitor.need_broker)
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
                self.job.stop()
                await asyncio.wait([self.job.task])
            await self.scans.close()
            await self._broker.close()

    def scan(self, id: str) -> Listing:
        """Returns the listing with this id, or refuses the request if it has been replaced."""
        if scan := self.scans.get(id):
            return scan
        raise HTTPException(status_code=410, detail="This listing is out of date, so nothing was changed. Refresh it.")

    def begin(self, request: JobRequest, by: str) -> Job:
        """Starts a job on exactly the letters that the operator confirmed."""
        if self.job and not self.job.task.done():
            raise _conflict("Another replay, discard or release is under way. Wait, or stop it.")
        listing = self._confirmed_listing(request)
        body, missing = (
            _encode(request.edit) if request.edit else None,
            listing.missing if listing else MissingLetters(),
        )

        async def work(report: Report) -> Progress:
            await self.monitor.need_broker()
            async with self.scans.changing():
                if request.verb == "release_missing":
                    return await self.letters.release_missing(missing, by=by, report=report)
                if listing:
                    # In a thread, since a million ids take seconds.
                    chosen = await asyncio.to_thread(listing.exactly, request.cause, holding=request.verb == "release")
                else:
                    chosen = Filter.exactly(request.letters or (), "picked by hand")
                if request.verb == "replay":
                    trial = TRIAL if request.trial else 0
                    return await self.letters.replay(
                        chosen, by=by, rate=request.rate, trial=trial, verify=True, body=body, report=report
                    )
                act = self.letters.discard if request.verb == "discard" else self.letters.release
                return await act(chosen, by=by, report=report)

        self.job = Job(request.verb, request.count, by, work)
        return self.job

    def _confirmed_listing(self, request: JobRequest) -> Listing | None:
        """Refuses a job that would not take as many as were confirmed. One that names its letters needs no listing."""
        if request.letters is not None:
            names = {consumer.name for consumer in self.monitor.fleet.consumers}
            listing, count = None, sum(consumer in names for consumer, _ in request.letters)
        else:
            listing = self.scan(request.scan)
            if not listing.task.done() or listing.fault:
                raise _conflict("The listing is not complete. Wait for it, or refresh it.")
            counts = {"release_missing": len(listing.missing), "release": listing.sums(request.cause)["holding"]}
            count = counts.get(request.verb, listing.sums(request.cause)["chosen"])
        if count != request.count:
            raise _conflict(f"You confirmed {request.count:,}, but that choice holds {count:,}. Nothing was changed.")
        return listing


def _encode(edit: Edit) -> bytes:
    try:
        return edit.text.encode(edit.encoding)
    except UnicodeEncodeError as error:
        detail = f"The body is in {edit.encoding}, which has no {edit.text[error.start]!r}. Nothing was changed."
        raise HTTPException(status_code=400, detail=detail) from None


def _conflict(detail: str) -> HTTPException:
    return HTTPException(status_code=409, detail=detail)
