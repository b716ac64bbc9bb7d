"""One run of an app, standing in for one process."""

import asyncio
import copy
from collections.abc import Callable
from typing import Literal

from redrive.app import App
from redrive.brokers.shared.broker import Broker
from redrive.clock import Clock
from redrive.telemetry.health import Health
from redrive.testing.faults import Fault
from redrive.testing.loop import Process, VirtualLoop, current_process
from redrive.testing.memory.server import MemoryServer
from redrive.testing.tries import TryLog
from redrive.values import Duration


class Member(Process):
    """One simulated process of an app.

    `runtime` is what `app.running()` gives: ask it what is `held()` and what its `problems()` are.
    """

    def __init__(
        self,
        app: App,
        name: str,
        loop: VirtualLoop,
        server: MemoryServer,
        clock: Clock,
        log: TryLog,
        on_end: Callable[["Member"], None],
    ) -> None:
        super().__init__(loop)
        self.app = app
        self.name = name
        # How it ended; `None` while it lives.
        self.ending: Literal["stopped", "killed", "stuck", "failed"] | None = None
        self.error: Exception | None = None
        self._server = server
        self._log = log
        self._on_end = on_end
        self._stop = asyncio.Event()
        # An App runs once at a time, so each member runs a copy.
        own = copy.copy(app)
        own._publisher = None
        own.consumers = [log.watching(consumer, name) for consumer in app.consumers]
        self.runtime = app.runtime = own.runtime_on(self._connect, clock)
        self.runtime.stop_when_stuck = True
        self._task = self.start(self._run())

    def __repr__(self) -> str:
        return f"<Member {self.name}: {self.ending or self.runtime.state}>"

    def stop(self) -> None:
        """Begins a clean shutdown, as SIGTERM does. Nothing takes its place."""
        self._stop.set()
        if self.runtime.state == "starting" and self._server.down:
            self.loop.call_soon(self._task.cancel)

    def kill(self) -> None:
        """Kills it as `kill -9` would: nothing more runs, and what was not committed is lost. The kit restarts it."""
        self._end("killed")

    def disconnect(self, duration: Duration | None = None) -> Fault:
        """Cuts its consumers off from their groups, so that it loses its partitions."""
        fault = Fault(self.loop.time, duration=duration)
        self._server.cut_off(self._broker, fault)
        return fault

    def busy_threads(self) -> int:
        """Returns how many of its threads are working, and not waiting for the loop."""
        plain = [engine for engine in self.runtime.engines if not engine.consumer.binding.is_async]
        return self.thread_balance + sum(attempt.on_thread for engine in plain for attempt in engine.running())

    def silence(self) -> None:
        """Stops an ended member from handling or reporting anything while its tasks are being cancelled."""
        self.runtime.listeners.clear()
        for engine in self.runtime.engines:
            engine.abort()

    def _connect(self, health: Health) -> Broker:
        self._broker = self._server.connect(health)
        return self._broker

    async def _run(self) -> None:
        try:
            async with self.runtime:
                await self._stop.wait()
        except Exception as error:
            self.error = error
            self._end("stuck" if self.runtime.stuck else "failed")
        finally:
            self._end("stopped")

    def _end(self, ending: Literal["stopped", "killed", "stuck", "failed"]) -> None:
        if self.ending is None:
            self.ending, self.frozen = ending, True
            self._server.cut_off(self._broker, Fault(self.loop.time))
            self._log.killed(self.name)
            self._on_end(self)


async def kill_process() -> None:
    """Kills the member that runs this handler. Await it in place of `os._exit` or a segmentation fault."""
    member = current_process.get()
    if not isinstance(member, Member):
        raise RuntimeError("kill_process() works only in a handler that a Kit is running.")
    member.kill()
    await asyncio.Event().wait()
