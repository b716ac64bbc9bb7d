"""Takes one contender through one incident."""

import asyncio
import json
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.incidents.apps import SETTINGS_VARIABLE
from benchmarks.incidents.catalogue import Incident, Step
from benchmarks.incidents.contenders import Contender
from benchmarks.incidents.dependency import Dependency
from benchmarks.incidents.ledger import Ledger, reckon
from benchmarks.incidents.process import Service

_START_SECONDS = 120
# A restarted process makes no call if it has nothing left to handle.
_RESTART_SECONDS = 20
# A run outlasts its time while a message succeeds this often, so that a slow consumer is not called stuck.
_PROGRESS_SECONDS = 3
_PUBLISH_INTERVAL = 0.2
# A peer may open a connection for each of a thousand messages at once.
_LISTEN_BACKLOG = 2048


class Run:
    """One contender in one incident, with a topic or queue and a dependency of its own."""

    def __init__(self, contender: Contender, incident: Incident, log: Path) -> None:
        self._contender, self._incident, self._log = contender, incident, log
        self._dependency = Dependency(incident)
        self._published: dict[int, float] = {}

    async def measure(self, starting: asyncio.Semaphore) -> Ledger:
        """Runs the incident. `starting` is held until the first call, since start-up is what loads the processor."""
        async with AsyncExitStack() as stack:
            async with starting:
                await self._start(stack)
            self._published = dict.fromkeys(range(self._incident.backlog), time.monotonic())
            async with asyncio.TaskGroup() as group:
                group.create_task(self._stream())
                for step in self._incident.steps:
                    await self._take(step)
            await self._watch()
            ended = time.monotonic()
            await self._service.stop(kill=False)
            kept = await asyncio.to_thread(self._site.kept)
            dead = await asyncio.to_thread(self._site.dead)
            return reckon(self._dependency, self._published, ended, dead, kept, self._service.restarts)

    async def _start(self, stack: AsyncExitStack) -> None:
        name = f"incident-{uuid.uuid4().hex[:10]}"
        site = self._site = await asyncio.to_thread(self._contender.site, name, self._incident)
        stack.push_async_callback(asyncio.to_thread, site.remove)
        await asyncio.to_thread(site.create)
        await asyncio.to_thread(site.publish, range(self._incident.backlog))
        server = await asyncio.start_server(self._dependency.serve, "127.0.0.1", 0, backlog=_LISTEN_BACKLOG)
        stack.callback(server.close)
        settings = site.settings | {"dependency": server.sockets[0].getsockname()[1], "tuned": self._contender.tuned}
        environment = {SETTINGS_VARIABLE: json.dumps(settings), "REDRIVE_BROKER": settings["url"]}
        self._service = Service(await asyncio.to_thread(self._contender.command, settings), environment, self._log)
        stack.push_async_callback(self._service.stop, kill=True)
        self._service.start()
        await self._wait_for(self._dependency.called, _START_SECONDS)
        if not self._dependency.called.is_set():
            output = await asyncio.to_thread(self._log.read_text)
            raise RuntimeError(f"It never called its handler. Its log ends:\n{output[-2000:]}")

    async def _stream(self) -> None:
        incident, began = self._incident, time.monotonic()
        while len(self._published) < incident.messages:
            await asyncio.sleep(_PUBLISH_INTERVAL)
            due = incident.backlog + int((time.monotonic() - began) * incident.rate)
            numbers = range(len(self._published), min(due, incident.messages))
            await asyncio.to_thread(self._site.publish, numbers)
            self._published |= dict.fromkeys(numbers, time.monotonic())

    async def _take(self, step: Step) -> None:
        await asyncio.sleep(step.after)
        if step.action != "replay":
            await self._service.stop(kill=step.action == "kill")
        if step.mends:
            self._dependency.mend()
        if step.action != "replay":
            self._dependency.called.clear()
            self._service.start()
            await self._wait_for(self._dependency.called, _RESTART_SECONDS)
        elif command := self._contender.replay_command:
            await self._service.run_beside(command)
        else:
            await asyncio.to_thread(lambda: self._site.publish(sorted(self._site.dead())))

    async def _watch(self) -> None:
        await self._wait_for(self._dependency.all_handled, self._incident.watch - _PROGRESS_SECONDS)
        handled = None
        while handled != (handled := len(self._dependency.handled)):
            await self._wait_for(self._dependency.all_handled, _PROGRESS_SECONDS)

    async def _wait_for(self, event: asyncio.Event, seconds: float) -> None:
        """Waits until the event is set, the time is up, or the process has died for the last time."""
        waits = [asyncio.create_task(one.wait()) for one in (event, self._service.gave_up)]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
