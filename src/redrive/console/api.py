"""What the page asks for and does."""

import asyncio
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from redrive.console.desk import Desk, Task
from redrive.console.details import deed_of, detail_of
from redrive.console.gate import Gate
from redrive.console.orders import PageOrder, request_for, stuck_events
from redrive.console.surveys import TROUBLES
from redrive.control.endpoints import Asgi
from redrive.control.overview import outcome_of
from redrive.deadletters import Filter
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


class Edit(Struct):
    consumer: str
    letter: str
    body: str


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
    async def order(data: JSONBody[PageOrder]) -> Any:
        request = request_for(data, desk.by)
        gathered = await desk.watch.fleet.ask(request)
        if not gathered.answers and not gathered.silent:
            raise HTTPException(status_code=409, detail=await desk.watch.fleet.why_none())
        await desk.watch.look()
        return outcome_of(request, gathered)

    @get("/api/outbox")
    async def outbox() -> Any:
        return await stuck_events(desk.watch.fleet)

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
        return detail_of(found, desk.office.decoded(found))

    @post("/api/jobs", status_code=200)
    async def begin(data: JSONBody[Task]) -> dict[str, Any]:
        return desk.begin(data).state()

    @post("/api/jobs/{id:str}/stop", status_code=204)
    async def stop(id: FromPath[str]) -> None:
        if desk.job is None or desk.job.id != id:
            raise HTTPException(status_code=409, detail="That replay or discard has already ended.")
        await desk.job.stop()

    @post("/api/edits", status_code=204)
    async def edit(data: JSONBody[Edit]) -> None:
        await desk.watch.need_broker()
        if not await desk.office.replay_edited(data.letter, data.body.encode(), by=desk.by, consumer=data.consumer):
            raise HTTPException(status_code=404, detail="This letter has been replayed or discarded.")

    @get("/api/history")
    async def history() -> list[dict[str, Any]]:
        await desk.watch.need_broker()
        return [deed_of(*run) for run in reversed((await desk.office.history())[-_DEEDS:])]

    return [search, listing, letter, begin, stop, edit, history]
