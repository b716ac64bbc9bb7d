"""One process of `redrive run`: what starts in which order, and what ends it."""

import asyncio
import math
import os
import socket
from contextlib import AsyncExitStack

from redrive.cli.exits import TIME_TO_CLOSE, Exit, Failed, exit_within
from redrive.cli.running.reports import idle_report, not_idle, not_idle_report
from redrive.cli.running.router import Router
from redrive.cli.running.watchdog import watching
from redrive.cli.signals import on_stop_signals
from redrive.errors import Stopped
from redrive.runtime import Runtime, Topology
from redrive.service import Service
from redrive.telemetry.events import Event, ProblemBegan
from redrive.telemetry.logs import logger

_WEB_GRACE = 20.0


def grace_of(service: Service) -> float | None:
    """Returns the seconds that running work gets to finish in a shutdown."""
    return service.app.grace if service.app else _WEB_GRACE


def longest_drain(grace: float) -> float:
    """Returns the most seconds that a shutdown takes. Web requests get the grace period, and then handlers do."""
    return 2 * grace + TIME_TO_CLOSE


class Process:
    """One process that runs a service: its consumers, its web application and its HTTP address."""

    def __init__(self, service: Service, topology: Topology, listener: socket.socket | None = None) -> None:
        self.runtime: Runtime | None = None
        if service.app:
            self.runtime = service.app.running(
                service.broker, options=service.options, topology=topology, state=service.state
            )
            self.runtime.stop_when_stuck = True
            self.runtime.listeners.append(self._bound_a_failure)
        self.router = Router(service.app, expects_web=service.web is not None, own_health=service.own_health)
        self._service = service
        self._listener = listener
        self._grace = grace_of(service)
        # Only a supervised process ends because its parent has.
        self._time_as_orphan = math.inf
        self._stop = asyncio.Event()
        self._starting: asyncio.Task[None] | None = None
        self._gave_up: Failed | None = None

    async def serve(self, *, until_idle: bool, max_wait: float | None) -> None:
        """Runs the service until a signal, a failure, or with `until_idle` the end of its messages."""
        loop = asyncio.get_running_loop()
        work = self._starting = asyncio.create_task(self._work(until_idle))
        if max_wait is not None:
            loop.call_later(max_wait, self._give_up, not_idle(max_wait))
        with (
            on_stop_signals(lambda: loop.call_soon_threadsafe(self._signalled), lambda number: os._exit(128 + number)),
            watching(self.runtime, self._service.app.consumers if self._service.app else [], self._time_as_orphan),
        ):
            await asyncio.wait([work])
        try:
            if not (work.cancelled() and self._stop.is_set()):
                work.result()
        except Stopped as error:
            raise Failed(f"The app stopped itself: {error}", self._failure_status) from None
        if self._gave_up:
            raise self._gave_up
        logger.info("Stopped")

    @property
    def _failure_status(self) -> Exit:
        return Exit.STUCK if self.runtime and self.runtime.stuck else Exit.STOPPED

    async def _work(self, until_idle: bool) -> None:
        service = self._service
        async with AsyncExitStack() as stack:
            if service.http:
                from redrive.cli.running import server

                await stack.enter_async_context(server.listening(self.router, *service.http, self._listener))
            web = await stack.enter_async_context(AsyncExitStack())
            if service.web and not service.web_needs_broker:
                await web.enter_async_context(server.hosting(self.router, service.web, self._grace))
            if self.runtime:
                await stack.enter_async_context(self.runtime)
            stack.push_async_callback(web.aclose)  # Whenever it started, it ends before the consumers drain.
            if service.web and service.web_needs_broker:
                await web.enter_async_context(server.hosting(self.router, service.web, self._grace))
            self._starting = None
            self._started()
            await self._until_stopped(until_idle)

    def _started(self) -> None:
        consumers = [consumer.name for consumer in self._service.app.consumers] if self._service.app else []
        logger.info("Started%s", f": {', '.join(consumers)}" if consumers else "")

    async def _until_idle(self, runtime: Runtime) -> None:
        await runtime.until_idle()
        if report := idle_report(runtime):
            logger.warning("%s", report)

    async def _until_stopped(self, until_idle: bool) -> None:
        endings: list[asyncio.Task[object]] = [asyncio.create_task(self._stop.wait())]
        if until_idle and self.runtime:
            endings.append(asyncio.create_task(self._until_idle(self.runtime)))
        try:
            ended, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            self._stop.set()
            for ending in endings:
                ending.cancel()

    def _signalled(self) -> None:
        logger.info("Stopping once running handlers finish. Signal again to exit at once.")
        self._end()

    def _end(self) -> None:
        """Begins the shutdown. Only start-up is cancelled, since a drain that is under way must finish."""
        if self._starting and not self._stop.is_set():
            self._starting.cancel()
        self._stop.set()

    def _give_up(self, headline: str) -> None:
        if self.runtime and not self._stop.is_set():
            self._gave_up = Failed(not_idle_report(headline, self.runtime), Exit.NOT_IDLE)
            self._end()

    def _bound_a_failure(self, event: Event) -> None:
        """Limits the shutdown after a fatal problem, since a lifespan may wait for what a stuck handler holds."""
        if isinstance(event, ProblemBegan) and event.severity == "dead" and self._grace is not None:
            time_limit = self._grace + TIME_TO_CLOSE
            # By the next turn of the loop, the runtime knows why it is stopping.
            asyncio.get_running_loop().call_soon(lambda: exit_within(time_limit, self._failure_status))
