"""Health and metrics over HTTP, for all the workers behind one address."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from redrive.control.agent import Agent
from redrive.control.protocol import Gathered, Request
from redrive.control.siblings import ask_siblings

PATHS = ("/health/live", "/health/ready", "/metrics")
Asgi = Callable[..., Awaitable[Any]]

# A probe's own time-out is often 1 s.
_HEALTH_TIMEOUT = 0.8
_METRICS_TIMEOUT = 5.0


class Reply(NamedTuple):
    """An HTTP response."""

    status: int
    body: bytes
    content_type: str = "application/json"

    async def send(self, send: Asgi) -> None:
        """Sends the response through ASGI."""
        headers = [(b"content-type", self.content_type.encode()), (b"content-length", b"%d" % len(self.body))]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


class HasAgent(Protocol):
    """An app, or whatever else has an `Agent` to answer for it."""

    agent: Agent


def has_bearer_token(scope: Any, token: str) -> bool:
    """Returns whether an ASGI request's Authorization header holds the token."""
    import hmac  # Here, since every app imports this module.

    return hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), f"Bearer {token}".encode())


class Endpoints:
    """What `redrive run --http` serves, for an app that runs inside your own web application.

    Mount it as an ASGI application, or call its methods from your own routes, on the app's event loop.
    """

    def __init__(self, app: HasAgent) -> None:
        self._app = app

    async def live(self) -> Reply:
        """Answers the liveness probe for this process alone, since the supervisor restarts a stuck sibling."""
        return health_reply((await self._app.agent.answer(Request("health"))).not_live)

    async def ready(self) -> Reply:
        """Answers the readiness probe, for all the workers."""
        gathered = await self._gather(Request("health"))
        reasons = [self._naming_worker(found.worker, text) for found in gathered.answers for text in found.not_ready]
        return health_reply(reasons + gathered.silent)

    async def metrics(self) -> Reply:
        """Returns all the workers' metrics, in Prometheus's text format."""
        from redrive.control.metrics import CONTENT_TYPE, render

        gathered = await self._gather(Request("metrics"))
        return Reply(200, render(gathered.answers, self._app.agent.worker.size), CONTENT_TYPE)

    async def __call__(self, scope: Any, receive: Asgi, send: Asgi) -> None:
        """Answers one ASGI request."""
        if scope["type"] != "http":
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            return
        # Frameworks differ on whether a mounted application's path keeps its prefix, and gains a slash.
        match next((path for path in PATHS if f"/{scope['path'].strip('/')}".endswith(path)), None):
            case "/health/live":
                reply = await self.live()
            case "/health/ready":
                reply = await self.ready()
            case "/metrics":
                reply = await self.metrics()
            case _:
                reply = Reply(404, msgspec.json.encode({"paths": PATHS}))
        await reply.send(send)

    async def _gather(self, request: Request) -> Gathered:
        agent, timeout = self._app.agent, _HEALTH_TIMEOUT if request.action == "health" else _METRICS_TIMEOUT
        gathered = Gathered(await ask_siblings(agent.worker, request, timeout))
        gathered.answers.append(await agent.answer(request))
        by_number = {answer.worker: answer for answer in gathered.answers}
        gathered.answers = [by_number[number] for number in sorted(by_number)]
        gathered.silent = [f"Worker {n} does not answer" for n in range(agent.worker.size) if n not in by_number]
        return gathered

    def _naming_worker(self, worker: int, reason: str) -> str:
        return f"Worker {worker}: {reason}" if self._app.agent.worker.size > 1 else reason


def health_reply(reasons: list[str]) -> Reply:
    """Returns a probe's response: 200, or 503 with the reasons."""
    body = msgspec.json.encode({"status": "failing" if reasons else "ok", "reasons": reasons})
    return Reply(503 if reasons else 200, body)
