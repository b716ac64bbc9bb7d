"""What `run --http` serves: the operator's paths, in front of a service's own."""

from collections.abc import Mapping
from typing import Any

from redrive.app import App
from redrive.cli.running.requests import Requests
from redrive.control.agent import Agent
from redrive.control.endpoints import PATHS, Asgi, Endpoints, health_reply


class Router:
    """The ASGI application that `run --http` serves. Paths that are not its own go to `web`, while there is one."""

    def __init__(self, app: App | None, *, expects_web: bool, own_health: bool = False) -> None:
        self._app = app
        # A service with no consumers still has guards and workers to report.
        self.agent = app.agent if app else Agent("web", None)
        self._endpoints = Endpoints(self)
        self._expects_web = expects_web
        self._left_to_web = ["/health/live", "/health/ready"] if own_health else []
        self._web: Asgi | None = None
        self._state: Mapping[str, Any] = {}
        self._requests = Requests()
        self._expect_web(expects_web)

    def open_web(self, web: Asgi, state: Mapping[str, Any]) -> None:
        """Begins to pass requests to `web`. `state` is what the lifespan of `web` left for its requests."""
        self._web, self._state = web, state
        self._expect_web(False)

    async def close_web(self) -> None:
        """Refuses new requests, and returns once those in progress have ended."""
        self._web = None
        self._expect_web(True)
        await self._requests.drain()

    async def __call__(self, scope: dict[str, Any], receive: Asgi, send: Asgi) -> None:
        """Answers one ASGI request."""
        ours = scope["path"] in PATHS
        if self._web and (not ours or scope["path"] in self._left_to_web):
            scope["state"] = {**self._state}
            await self._requests.run(self._web, scope, receive, send)
        elif ours or scope["type"] != "http" or not self._expects_web:
            await self._endpoints(scope, receive, send)
        else:
            await health_reply(self.agent.not_ready()).send(send)

    def _expect_web(self, missing: bool) -> None:
        self.agent.awaited = "The web application is starting or stopping" if missing else None
