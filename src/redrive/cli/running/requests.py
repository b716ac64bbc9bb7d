"""The web requests in progress, which a shutdown waits for unless their clients have stalled."""

import asyncio
import math
from typing import Any

from redrive.control.endpoints import Asgi
from redrive.telemetry.logs import logger

# During a shutdown, a client may keep its request waiting for this many seconds at a time.
_STALL_TIMEOUT = 2.0
_POLL = 0.02


class _Request:
    """One request's channel to its client, which notes since when the request has waited for that client."""

    def __init__(self, scope: dict[str, Any], receive: Asgi, send: Asgi) -> None:
        self._receive, self._send = receive, send
        self._expects_body = scope["type"] == "http"
        self._clock = asyncio.get_running_loop().time
        self._receiving_since = self._sending_since = math.inf
        self.deadline = asyncio.timeout(None)

    def waited(self) -> float:
        return self._clock() - min(self._receiving_since, self._sending_since)

    async def receive(self) -> Any:
        # After the body, an application receives only to hear of a disconnection, and that holds nothing up.
        self._receiving_since = self._clock() if self._expects_body else math.inf
        try:
            message = await self._receive()
        finally:
            self._receiving_since = math.inf
        self._expects_body = message.get("more_body", False)
        return message

    async def send(self, message: Any) -> None:
        self._sending_since = self._clock()
        try:
            await self._send(message)
        finally:
            self._sending_since = math.inf


class Requests:
    """The requests that a web application is answering."""

    def __init__(self) -> None:
        self._running: set[_Request] = set()

    async def run(self, web: Asgi, scope: dict[str, Any], receive: Asgi, send: Asgi) -> None:
        """Lets `web` answer one request."""
        request = _Request(scope, receive, send)
        self._running.add(request)
        try:
            async with request.deadline:
                await web(scope, request.receive, request.send)
        except TimeoutError:
            if not request.deadline.expired():
                raise
            logger.warning("A request was dropped, because its client had stalled and the service is stopping.")
        finally:
            self._running.remove(request)

    async def drain(self) -> None:
        """Returns once every request has ended. It cancels those whose clients have stopped reading or sending."""
        while self._running:
            for request in self._running:
                if request.waited() > _STALL_TIMEOUT and not request.deadline.expired():
                    request.deadline.reschedule(0)
            await asyncio.sleep(_POLL)
