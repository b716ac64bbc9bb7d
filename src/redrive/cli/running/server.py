"""Serves the router on uvicorn. The server outlives a service's `web`, so that probes are answered throughout."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress

from redrive.cli.exits import Failed
from redrive.cli.running.lifespan import Lifespan
from redrive.cli.running.router import Router
from redrive.control.endpoints import Asgi
from redrive.control.siblings import answering_siblings
from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.forks import closed_in_child
from redrive.telemetry.logs import logger

with needs_extra("metrics"):
    import uvicorn


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


@asynccontextmanager
async def listening(router: Router, host: str, port: int, inherited: socket.socket | None) -> AsyncIterator[None]:
    """Serves the router on an address, or on a socket from the supervisor, during the block."""
    with inherited or bind(host, port) as listener:
        shown = f"[{host}]" if ":" in host else host
        logger.info("Serving HTTP on http://%s:%d", shown, listener.getsockname()[1])
        async with serving(router, listener), answering_siblings(router.agent.worker, router.agent.answer):
            yield


@asynccontextmanager
async def serving(web: Asgi, listener: socket.socket, *, proxy_headers: bool = True) -> AsyncIterator[None]:
    """Runs an ASGI application on uvicorn. With `proxy_headers`, X-Forwarded-For can give the client's address."""
    config = uvicorn.Config(
        web,
        interface="asgi3",
        lifespan="off",
        access_log=False,
        log_config=None,
        timeout_graceful_shutdown=1,
        proxy_headers=proxy_headers,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))

    def sockets() -> list[socket.socket]:
        transports = [connection.transport for connection in server.server_state.connections]
        return [listener, *filter(None, (transport.get_extra_info("socket") for transport in transports))]

    with closed_in_child(sockets):
        try:
            yield
        finally:
            server.should_exit = True
            await task


@asynccontextmanager
async def hosting(router: Router, web: Asgi, grace: float | None) -> AsyncIterator[None]:
    """Runs the lifespan of `web`, within which the router passes requests to it."""
    lifespan = Lifespan(web)
    if not await lifespan.startup():
        raise Failed("The web application did not start. The log above has the cause.")
    router.open_web(web, lifespan.state)
    try:
        yield
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(router.close_web(), grace)
        ended_cleanly = await lifespan.shutdown()
    if not ended_cleanly:
        raise Failed("The web application did not shut down cleanly. The log above has the cause.")


def bind(host: str, port: int, option: str = "--http") -> socket.socket:
    """Returns a listening socket, or raises a `ConfigError` that names `option`."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another address with {option}.") from None
