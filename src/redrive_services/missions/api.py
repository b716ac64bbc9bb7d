"""`/api/missions`, and health as MicroProfile words it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from litestar import Litestar, Response, get, post
from litestar.openapi.datastructures import ResponseSpec
from litestar.params import FromPath

from redrive import App, Unavailable
from redrive_services.common.web import AnyRequest, web_app
from redrive_services.missions.model import Mission
from redrive_services.missions.stores import Store

T = TypeVar("T")

_JSON = "application/json"
_PATIENCE = 30


async def _in_time(call: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(_PATIENCE):
            return await call
    except TimeoutError:
        raise Unavailable(f"The store did not answer within {_PATIENCE} s.") from None


def _gives(kind: object, description: str) -> ResponseSpec:
    return ResponseSpec(kind, generate_examples=False, description=description)  # type: ignore[arg-type]


def web_application(app: App, channels: list[str], store: Callable[[], Store]) -> Litestar:
    @get("/api/missions", responses={200: _gives(list[Mission], "Every mission, in no set order")})
    async def all_missions() -> Response[bytes]:
        return Response(b"[%b]" % b",".join(await _in_time(store().documents())), media_type=_JSON)

    @get(
        "/api/missions/responders/{id:str}",
        responses={200: _gives(Mission, "A mission that is CREATED or UPDATED"), 204: _gives(None, "There is none")},
    )
    async def active_mission(id: FromPath[str]) -> Response[bytes]:
        document = await _in_time(store().active_document(id))
        return Response(document or b"", status_code=200 if document else 204, media_type=_JSON)

    @post("/api/missions/clear", status_code=204)
    async def clear() -> None:
        """Deletes every mission, and publishes no event."""
        await _in_time(store().clear())

    @get(["/health", "/health/live", "/health/ready"])
    async def health(request: AnyRequest) -> Response[dict[str, object]]:
        """A paused partition is not a fault: a restart would not help it."""
        runtime = app.runtime
        live = runtime is not None and not runtime.not_live()
        ready = runtime is not None and runtime.broker_reachable()
        wanted = request.scope["path"].rstrip("/").rpartition("/")[2]
        states = {"liveness": live} if wanted == "live" else {"readiness": ready}
        states |= {"liveness": live} if wanted == "health" else {}
        checks = [
            {"name": f"Messaging {name} check", "status": _word(up), "data": dict.fromkeys(channels, _mark(up))}
            for name, up in states.items()
        ]
        up = all(states.values())
        return Response({"status": _word(up), "checks": checks}, status_code=200 if up else 503)

    routes = [all_missions, active_mission, clear, health]
    return web_app("Missions", routes, error_body=lambda status, message, path: {"status": status, "message": message})


def _word(up: bool) -> str:
    return "UP" if up else "DOWN"


def _mark(up: bool) -> str:
    return "[OK]" if up else "[KO]"
