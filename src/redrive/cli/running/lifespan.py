"""The server's side of the ASGI lifespan protocol, which starts and stops a service's web application."""

import asyncio
from typing import Any

from redrive.control.endpoints import Asgi
from redrive.errors import ConfigError
from redrive.telemetry.logs import logger


class Lifespan:
    """One lifespan of `web`, in a task of its own. A failure's cause is logged."""

    def __init__(self, web: Asgi) -> None:
        # What the application leaves here is copied into each request.
        self.state: dict[str, Any] = {}
        self._events: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._outcomes: asyncio.Queue[bool] = asyncio.Queue()
        self._reported_failure = False
        self._bad_setting: ConfigError | None = None
        self._task = asyncio.create_task(self._run(web))

    async def startup(self) -> bool:
        """Returns whether the application started. Its `ConfigError` is raised, as one from an app's lifespan is."""
        self._events.put_nowait({"type": "lifespan.startup"})
        started = await self._outcomes.get()
        if self._bad_setting:
            raise self._bad_setting
        return started

    async def shutdown(self) -> bool:
        """Returns whether the application ended cleanly."""
        self._events.put_nowait({"type": "lifespan.shutdown"})
        return self._task.result() if self._task.done() else await self._outcomes.get()

    async def _run(self, web: Asgi) -> bool:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        succeeded = False
        try:
            await web(scope, self._events.get, self._send)
            succeeded = not self._reported_failure
        except (Exception, SystemExit) as error:
            self._bad_setting = error if isinstance(error, ConfigError) else None
            # Starlette reports its traceback and then raises the same error.
            if not self._reported_failure:
                logger.exception("The web application's lifespan raised an error")
        finally:
            # An application that ignores lifespans returns without an answer.
            self._outcomes.put_nowait(succeeded)
        return succeeded

    async def _send(self, message: dict[str, Any]) -> None:
        if message["type"].endswith(".failed"):
            self._reported_failure = True
            logger.error("The web application's lifespan failed: %s", message.get("message") or "it gave no reason")
        self._outcomes.put_nowait(not self._reported_failure)
