"""What `run --http` serves: the operator's paths, in front of a service's own."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from redrive.runtime import Runtime

Asgi = Callable[..., Awaitable[None]]


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: bytes = b"application/json"


class Front:
    """An ASGI application. Paths that are not its own go to `web`, while there is one."""

    def __init__(self, runtime: Runtime | None, *, expects_web: bool) -> None:
        self.routes: dict[str, Callable[[], Reply]] = {"/health/live": self._live, "/health/ready": self._ready}
        self._runtime = runtime
        self._expects_web = expects_web
        self._web: Asgi | None = None
        self._state: Mapping[str, Any] = {}
        self._requests = 0

    def open_web(self, web: Asgi, state: Mapping[str, Any]) -> None:
        """`state` is what the lifespan of `web` left for its requests."""
        self._web, self._state = web, state

    async def close_web(self) -> None:
        """Refuses new requests, and returns once those in progress have ended."""
        self._web = None
        while self._requests:
            await asyncio.sleep(0.02)

    async def __call__(self, scope: dict[str, Any], receive: Asgi, send: Asgi) -> None:
        route = self.routes.get(scope["path"])
        if self._web and not route:
            scope["state"] = {**self._state}
            self._requests += 1
            try:
                await self._web(scope, receive, send)
            finally:
                self._requests -= 1
        elif scope["type"] == "http":
            status, body, content_type = (route or self._elsewhere)()
            headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        else:
            await send({"type": "websocket.close"})

    def _live(self) -> Reply:
        return _verdict(self._runtime.not_live() if self._runtime else [])

    def _ready(self) -> Reply:
        reasons = self._runtime.not_ready() if self._runtime else []
        if self._expects_web and not self._web and not reasons:
            reasons = ["The web application is starting or stopping"]
        return _verdict(reasons)

    def _elsewhere(self) -> Reply:
        return self._ready() if self._expects_web else Reply(404, msgspec.json.encode({"paths": list(self.routes)}))


def _verdict(reasons: list[str]) -> Reply:
    body = msgspec.json.encode({"status": "failing" if reasons else "ok", "reasons": reasons})
    return Reply(503 if reasons else 200, body)
