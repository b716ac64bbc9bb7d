"""The routes under `/api/missions`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from litestar import Litestar, Response, get, post
from litestar.openapi.datastructures import ResponseSpec
from litestar.params import FromPath
from litestar.types import ASGIApp, Receive, Scope, Send

from redrive import App, Unavailable
from redrive_services.common.web import web_app
from redrive_services.missions.health import health_route
from redrive_services.missions.model import Mission
from redrive_services.missions.stores import Store

T = TypeVar("T")
logger = logging.getLogger("redrive.services")

_JSON = "application/json"
_TIMEOUT = 30


async def _with_timeout(call: Awaitable[T], who: str = "The store") -> T:
    try:
        async with asyncio.timeout(_TIMEOUT):
            return await call
    except TimeoutError:
        raise Unavailable(f"{who} did not answer within {_TIMEOUT} s.") from None


def _response_spec(kind: object, description: str) -> ResponseSpec:
    return ResponseSpec(kind, generate_examples=False, description=description)  # type: ignore[arg-type]


def _listing(store: Store) -> ASGIApp:
    """Streams every mission as a JSON array.

    A failure after the first page drops the connection, so that a part cannot pass for the whole.
    """

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: bytes, *, more: bool = True) -> None:
            await _with_timeout(send({"type": "http.response.body", "body": text, "more_body": more}), "The client")

        async with aclosing(store.pages()) as pages:
            page = await _with_timeout(anext(pages, []))
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", _JSON.encode())]})
            try:
                await write(b"[" + b",".join(page))
                while page := await _with_timeout(anext(pages, [])):
                    await write(b",".join([b"", *page]))
                await write(b"]", more=False)
            except Unavailable as error:
                logger.warning("A list of missions was cut short: %s", error)

    return respond


def web_application(app: App, channels: list[str], store: Callable[[], Store]) -> Litestar:
    """Builds the service's web application."""

    @get("/api/missions", responses={200: _response_spec(list[Mission], "Every mission, in no set order")})
    async def all_missions() -> ASGIApp:
        return _listing(store())

    @get(
        "/api/missions/responders/{id:str}",
        responses={
            200: _response_spec(Mission, "A mission that is CREATED or UPDATED"),
            204: _response_spec(None, "There is none"),
        },
    )
    async def active_mission(id: FromPath[str]) -> Response[bytes]:
        document = await _with_timeout(store().active_document(id))
        return Response(document or b"", status_code=200 if document else 204, media_type=_JSON)

    @post("/api/missions/clear", status_code=204)
    async def clear() -> None:
        """Deletes every mission, and publishes no event."""
        await _with_timeout(store().clear())

    routes = [all_missions, active_mission, clear, health_route(app, channels)]
    return web_app("Missions", routes, error_body=lambda status, message, path: {"status": status, "message": message})
