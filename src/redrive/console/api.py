"""What the page asks for and does."""

import asyncio
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from redrive.console.access import AccessCheck, SignIn, User
from redrive.console.commands import PageCommand, request_for
from redrive.console.details import detail_of, history_row, preview
from redrive.console.snapshot import Entry, Snapshot
from redrive.console.state import ConsoleState, JobRequest
from redrive.control.endpoints import Asgi
from redrive.deadletters import Filter
from redrive.errors import BROKER_ERRORS
from redrive.extras import needs_extra
from redrive.telemetry.redact import scrub

with needs_extra("http"):
    from litestar import Litestar, Request, Response, get, post
    from litestar.exceptions import HTTPException
    from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

_Request = Request[User, Any, Any]
_PageNumber = Annotated[int, QueryParameter(ge=0, le=10**9)]

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PAGE = 50
_PARKED_SHOWN = 50
# The largest body that can be edited fits, even if JSON escapes every character of it.
_LARGEST_REQUEST = 8 * 2**20
# A small box is read whole in this time, which spares the page a second request.
_FIRST_PAGE_WAIT = 0.25


class Search(Struct):
    """The filters of the page's list of dead letters."""

    text: Annotated[str, Meta(max_length=500)] = ""
    # The whole key.
    key: str | None = None
    consumer: str | None = None
    kind: Literal["error", "invalid"] | None = None
    since: float | None = None
    replaces: str | None = None
    # Whether to read the broker again, and not search the latest copy of its letters.
    fresh: bool = True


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
        live = await console.monitor.state(since)
        return {**live, "job": console.job and console.job.state(), "letters": console.scans.totals()}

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
        key, text = data.key.encode() if data.key else None, data.text.strip() or None
        chosen = Filter(search=text, key=key, consumer=data.consumer, kind=data.kind, since=data.since)
        id = await console.scans.begin(chosen, data.replaces, fresh=data.fresh)
        await asyncio.wait([console.scan(id).task], timeout=_FIRST_PAGE_WAIT)
        return {"id": id}

    @get("/api/scans/{id:str}")
    async def listing(id: FromPath[str], cause: FromQuery[str] = "", page: _PageNumber = 0) -> dict[str, Any]:
        return {"id": id, **console.scan(id).page(cause or None, page * _PAGE, _PAGE)}

    @get("/api/scans/{id:str}/missing")
    async def missing(id: FromPath[str]) -> dict[str, Any]:
        scan = console.scan(id)
        scan.missing = await console.letters.still_holding(scan.missing)
        return scan.missing_summary()

    def snapshot_of(scan: str) -> Snapshot:
        return (console.scans.get(scan) or console.scans.latest()).snapshot

    async def find(snapshot: Snapshot, consumer: str, id: str) -> Entry:
        if entry := await snapshot.find(consumer, id):
            return entry
        if snapshot.fault:
            raise HTTPException(status_code=503, detail=snapshot.fault)
        raise HTTPException(status_code=404, detail="This letter has been replayed or discarded.")

    @get("/api/letter")
    async def letter(id: FromQuery[str], consumer: FromQuery[str], scan: FromQuery[str] = "") -> dict[str, Any]:
        found, key = await find(snapshot := snapshot_of(scan), consumer, id)
        is_coming = not (key.known or snapshot.task.done())
        decoded = await asyncio.to_thread(console.letters.decoded, found)  # It may ask a schema registry.
        return {**detail_of(found, decoded, key), "parked_is_coming": is_coming}

    @get("/api/letter/behind")
    async def behind(id: FromQuery[str], consumer: FromQuery[str], scan: FromQuery[str] = "") -> list[str | None]:
        found, _ = await find(snapshot := snapshot_of(scan), consumer, id)
        parked = snapshot.parked or await console.letters.parked_keys(consumer)
        return [preview(record.body) for record in await console.letters.parked_behind(found, parked, _PARKED_SHOWN)]

    return [search, listing, missing, letter, behind]


def _change_routes(console: ConsoleState) -> list[Any]:
    @post("/api/jobs", status_code=200)
    async def begin(request: _Request, data: JSONBody[JobRequest]) -> dict[str, Any]:
        return console.begin(data, _by(request)).state()

    @post("/api/jobs/{id:str}/stop", status_code=204)
    async def stop(id: FromPath[str]) -> None:
        if console.job is None or console.job.id != id:
            raise HTTPException(status_code=409, detail="That job has already ended.")
        console.job.stop()

    @get("/api/history")
    async def history(page: _PageNumber = 0) -> dict[str, Any]:
        await console.monitor.need_broker()
        runs = (await console.letters.history())[::-1]
        return {"total": len(runs), "rows": [history_row(*run) for run in runs[page * _PAGE : (page + 1) * _PAGE]]}

    return [begin, stop, history]
