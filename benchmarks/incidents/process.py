"""A contender's process, which is restarted when it dies, as an orchestrator would restart it."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

MAX_RESTARTS = 8
_STOP_SECONDS = 10


class Service:
    """A command that is kept running. `gave_up` is set once it has died more often than it may be restarted."""

    def __init__(self, command: list[str], environment: Mapping[str, str], log: Path) -> None:
        self._command, self._environment, self._log = command, environment, log
        self._process: asyncio.subprocess.Process | None = None
        self._task: asyncio.Task[None] | None = None
        self.restarts = 0
        self.gave_up = asyncio.Event()

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_running())

    async def stop(self, *, kill: bool) -> None:
        """Ends the process: at once, or else after it has had the time to stop cleanly."""
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._process is not None and not kill:
            with suppress(ProcessLookupError, TimeoutError):
                self._process.terminate()
                await asyncio.wait_for(self._process.wait(), _STOP_SECONDS)
        await self._kill()

    async def run_beside(self, command: list[str]) -> None:
        """Runs an operator's command with the service's environment."""
        if status := await (await self._spawn(command)).wait():
            raise RuntimeError(f"{' '.join(command)} ended with status {status}.")

    async def _keep_running(self) -> None:
        while True:
            self._process = await self._spawn(self._command)
            await self._process.wait()
            await self._kill()
            if self.restarts == MAX_RESTARTS:
                self.gave_up.set()
                return
            self.restarts += 1

    async def _kill(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with suppress(ProcessLookupError):  # Its group holds any workers that it started.
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def _spawn(self, command: list[str]) -> asyncio.subprocess.Process:
        with self._log.open("ab") as output:
            return await asyncio.create_subprocess_exec(
                *command,
                env={**os.environ, **self._environment},
                cwd=Path(__file__).parents[2],
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
