"""What the page asks for and does."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from redrive.brokers.port import Broker
from redrive.console.details import body_of, detail_of
from redrive.console.gate import Gate
from redrive.console.jobs import Job
from redrive.console.surveys import TROUBLES, Survey, Surveys
from redrive.console.watch import Watch
from redrive.consumer import Consumer
from redrive.control.endpoints import Asgi
from redrive.control.fleet import Fleet, operator
from redrive.control.overview import outcome_of
from redrive.control.protocol import Request
from redrive.deadletters import DeadLetters, Filter
from redrive.deadletters.office import TRIAL
from redrive.extras import needs_extra
from redrive.telemetry.redact import scrub

with needs_extra("http"):
    from litestar import Litestar, Response, get, post
    from litestar.exceptions import HTTPException
    from litestar.params import FromPath, FromQuery, JSONBody

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PAGE = 50
_DEEDS = 200
_LARGEST_REQUEST = 2**20
# A small box is read whole in this time, which spares the page a second request.
_FIRST_LOOK = 0.25


class Search(Struct):
    text: Annotated[str, Meta(max_length=500)] = ""
    consumer: str | None = None
    kind: Literal["error", "invalid"] | None = None
    since: float | None = None
    replaces: str | None = None


class Task(Struct):
    verb: Literal["replay", "discard"]
    survey: str
    # Every letter of the survey, unless one of these narrows it.
    cause: str | None = None
    letter: str | None = None
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    trial: bool = True


class Edit(Struct):
    consumer: str
    letter: str
    body: str


class Desk:
    """All that one console holds. `about` is what the page shows of the app's code."""

    def __init__(self, fleet: Fleet, broker: Broker, consumers: Sequence[Consumer], about: Mapping[str, Any]) -> None:
        self.about = about
        self.consumers = {consumer.name: consumer for consumer in consumers}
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
        raise HTTPException(status_code=410, detail="This listing is out of date. Refresh it.")

    def begin(self, task: Task) -> Job:
        survey = self.survey(task.survey)
        if self.job and not self.job.task.done():
            raise HTTPException(status_code=409, detail="Another replay or discard is under way. Wait, or stop it.")
        if task.letter is None and (not survey.task.done() or survey.fault):
            raise HTTPException(status_code=409, detail="The listing is not complete. Wait for it, or refresh it.")
        lines = [line for line in survey.lines(task.cause) if task.letter in (None, line.id)]
        consumers = {line.consumer for line in lines}
        chosen = Filter(ids=[line.id for line in lines], consumer=consumers.pop() if len(consumers) == 1 else None)
        replay = partial(self.office.replay, rate=task.rate, trial=TRIAL if task.trial else 0)
        act = replay if task.verb == "replay" else self.office.discard
        self.job = Job(task.verb, len(lines), lambda report: act(chosen, by=self.by, report=report))
        return self.job


def console_app(desk: Desk, token: str) -> Asgi:
    def complain(_: Any, error: Exception) -> Response[Any]:
        if isinstance(error, HTTPException):
            return Response({"error": error.detail}, status_code=error.status_code)
        return Response({"error": scrub(str(error))}, status_code=503)

    web = Litestar(
        [*_page_routes(), *_live_routes(desk), *_letter_routes(desk)],
        exception_handlers=dict.fromkeys((HTTPException, *TROUBLES), complain),
        request_max_body_size=_LARGEST_REQUEST,
        openapi_config=None,
        logging_config=None,
    )
    return Gate(web, token)


def _page_routes() -> list[Any]:
    contents = {found.name: found.read_bytes() for found in (files("redrive.console") / "page").iterdir()}

    @get("/")
    async def index() -> Response[bytes]:
        return Response(contents["index.html"], media_type="text/html")

    @get("/page/{name:str}")
    async def page(name: FromPath[str]) -> Response[bytes]:
        if name not in contents:
            raise HTTPException(status_code=404)
        return Response(contents[name], media_type=_TYPES[name.rpartition(".")[2]])

    return [index, page]


def _live_routes(desk: Desk) -> list[Any]:
    @get("/api/app")
    async def app() -> Mapping[str, Any]:
        return desk.about

    @get("/api/state")
    async def state(since: FromQuery[float] = 0.0) -> dict[str, Any]:
        return {**await desk.watch.state(since), "job": desk.job and desk.job.state()}

    @post("/api/orders", status_code=200)
    async def order(data: JSONBody[Request]) -> Any:
        gathered = await desk.watch.fleet.ask(msgspec.structs.replace(data, by=desk.by))
        if not gathered.answers and not gathered.silent:
            raise HTTPException(status_code=409, detail=await desk.watch.fleet.why_none())
        await desk.watch.look()
        return outcome_of(data, gathered)

    @get("/api/outbox")
    async def outbox() -> Any:
        answers = (await desk.watch.fleet.ask(Request("outbox_events"))).answers
        return list({(event.outbox, event.id): event for answer in answers for event in answer.events}.values())

    return [app, state, order, outbox]


def _letter_routes(desk: Desk) -> list[Any]:
    @post("/api/surveys", status_code=200)
    async def search(data: JSONBody[Search]) -> dict[str, str]:
        await desk.watch.need_broker()
        chosen = Filter(search=data.text.strip() or None, consumer=data.consumer, kind=data.kind, since=data.since)
        survey = desk.surveys.begin(chosen, data.replaces)
        await asyncio.wait([survey.task], timeout=_FIRST_LOOK)
        return {"id": survey.id}

    @get("/api/surveys/{id:str}")
    async def listing(id: FromPath[str], cause: FromQuery[str] = "", page: FromQuery[int] = 0) -> dict[str, Any]:
        return desk.survey(id).page(cause or None, max(page, 0) * _PAGE, _PAGE)

    @get("/api/letter")
    async def letter(id: FromQuery[str], consumer: FromQuery[str]) -> dict[str, Any]:
        await desk.watch.need_broker()
        if (found := await desk.office.find(id, consumer)) is None:
            raise HTTPException(status_code=404, detail="This letter has been replayed or discarded.")
        return detail_of(found, desk.consumers[found.consumer])

    @post("/api/jobs", status_code=200)
    async def begin(data: JSONBody[Task]) -> dict[str, Any]:
        return desk.begin(data).state()

    @post("/api/jobs/stop", status_code=204)
    async def stop() -> None:
        if desk.job:
            await desk.job.stop()

    @post("/api/edits", status_code=204)
    async def edit(data: JSONBody[Edit]) -> None:
        await desk.watch.need_broker()
        if not await desk.office.replay_edited(data.letter, data.body.encode(), by=desk.by, consumer=data.consumer):
            raise HTTPException(status_code=404, detail="This letter has been replayed or discarded.")

    @get("/api/history")
    async def history() -> list[dict[str, Any]]:
        await desk.watch.need_broker()
        runs: dict[tuple[str, str], dict[str, Any]] = {}
        async with aclosing(desk.office.audit()) as deeds:
            async for consumer, action in deeds:
                original = None if action.original is None else body_of(action.original)["shown"]
                first = {"consumer": consumer, "verb": action.verb, "by": action.by, "at": action.at, "count": 0}
                runs.setdefault((consumer, action.run), {**first, "original": original})["count"] += len(action.ids)
        return sorted(runs.values(), key=lambda run: -run["at"])[:_DEEDS]

    return [search, listing, letter, begin, stop, edit, history]
