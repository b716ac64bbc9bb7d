"""What the page asks for and does."""

import asyncio
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from redrive.console.access import AccessCheck, SignIn, User
from redrive.console.commands import PageCommand, request_for
from redrive.console.details import detail_of, history_row
from redrive.console.state import ConsoleState, JobRequest
from redrive.control.endpoints import Asgi
from redrive.deadletters import Filter
from redrive.errors import BROKER_ERRORS
from redrive.extras import needs_extra
from redrive.telemetry.redact import scrub

with needs_extra("http"):
    from litestar import Litestar, Request, Response, get, post
    from litestar.exceptions import HTTPException
    from litestar.params import FromPath, FromQuery, JSONBody

_Request = Request[User, Any, Any]

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PAGE = 50
_PARKED_SHOWN = 50
_HISTORY_SHOWN = 200
_LARGEST_REQUEST = 2**20
# A small box is read whole in this time, which spares the page a second request.
_FIRST_PAGE_WAIT = 0.25


class Search(Struct):
    """The filters of the page's list of dead letters."""

    text: Annotated[str, Meta(max_length=500)] = ""
    consumer: str | None = None
    kind: Literal["error", "invalid"] | None = None
    since: float | None = None
    replaces: str | None = None


class Edit(Struct):
    """A request to replay one letter with a new body."""

    consumer: str
    letter: str
    body: str


def console_app(console: ConsoleState, sign_in: SignIn) -> Asgi:
    """Returns the console's ASGI application, whose API answers only to those whom `sign_in` knows."""

    def complain(_: Any, error: Exception) -> Response[Any]:
        if isinstance(error, HTTPException):
            return Response({"error": error.detail}, status_code=error.status_code)
        return Response({"error": scrub(str(error))}, status_code=503)

    web = Litestar(
        [*_page_routes(), *_live_routes(console), *_letter_routes(console), *_change_routes(console)],
        exception_handlers=dict.fromkeys((HTTPException, *BROKER_ERRORS), complain),
        request_max_body_size=_LARGEST_REQUEST,
        openapi_config=None,
        logging_config=None,
    )
    return AccessCheck(web, sign_in)


def _by(request: _Request) -> str:
    return f"{request.user.name} (console)"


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


def _live_routes(console: ConsoleState) -> list[Any]:
    @get("/api/app")
    async def app(request: _Request) -> Mapping[str, Any]:
        return {**console.about, "user": request.user._asdict()}

    @get("/api/state")
    async def state(since: FromQuery[float] = 0.0) -> dict[str, Any]:
        return {**await console.monitor.state(since), "job": console.job and console.job.state()}

    @post("/api/commands", status_code=200)
    async def command(request: _Request, data: JSONBody[PageCommand]) -> Any:
        order = request_for(data, _by(request))
        await console.monitor.need_broker()
        return await console.monitor.fleet.order(order)

    return [app, state, command]


def _letter_routes(console: ConsoleState) -> list[Any]:
    @post("/api/scans", status_code=200)
    async def search(data: JSONBody[Search]) -> dict[str, str]:
        await console.monitor.need_broker()
        chosen = Filter(search=data.text.strip() or None, consumer=data.consumer, kind=data.kind, since=data.since)
        scan = console.scans.begin(chosen, data.replaces)
        await asyncio.wait([scan.task], timeout=_FIRST_PAGE_WAIT)
        return {"id": scan.id}

    @get("/api/scans/{id:str}")
    async def listing(id: FromPath[str], cause: FromQuery[str] = "", page: FromQuery[int] = 0) -> dict[str, Any]:
        return console.scan(id).page(cause or None, max(page, 0) * _PAGE, _PAGE)

    @get("/api/scans/{id:str}/missing")
    async def missing(id: FromPath[str]) -> dict[str, Any]:
        scan = console.scan(id)
        holding = set(await console.letters.still_holding(scan.missing))
        scan.missing = [letter for letter in scan.missing if letter in holding]
        return scan.missing_summary()

    @get("/api/letter")
    async def letter(id: FromQuery[str], consumer: FromQuery[str]) -> dict[str, Any]:
        await console.monitor.need_broker()
        if (found := await console.letters.find(id, consumer)) is None:
            raise HTTPException(status_code=404, detail="This letter has been replayed or discarded.")
        parked = await console.letters.parked_keys(found.consumer, allow_unknown=True)
        behind = await console.letters.parked_behind(found, parked, _PARKED_SHOWN)
        decoded = await asyncio.to_thread(console.letters.decoded, found)  # It may ask a schema registry.
        return detail_of(found, decoded, parked.of(*found), behind)

    return [search, listing, missing, letter]


def _change_routes(console: ConsoleState) -> list[Any]:
    @post("/api/jobs", status_code=200)
    async def begin(request: _Request, data: JSONBody[JobRequest]) -> dict[str, Any]:
        return console.begin(data, _by(request)).state()

    @post("/api/jobs/{id:str}/stop", status_code=204)
    async def stop(id: FromPath[str]) -> None:
        if console.job is None or console.job.id != id:
            raise HTTPException(status_code=409, detail="That job has already ended.")
        await console.job.stop()

    @post("/api/edits", status_code=204)
    async def edit(request: _Request, data: JSONBody[Edit]) -> None:
        await console.monitor.need_broker()
        if not await console.letters.replay_edited(
            data.letter, data.body.encode(), by=_by(request), consumer=data.consumer
        ):
            raise HTTPException(status_code=404, detail="This letter has been replayed or discarded.")

    @get("/api/history")
    async def history() -> list[dict[str, Any]]:
        await console.monitor.need_broker()
        return [history_row(*run) for run in reversed((await console.letters.history())[-_HISTORY_SHOWN:])]

    return [begin, stop, edit, history]
