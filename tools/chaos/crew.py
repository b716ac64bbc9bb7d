"""The workers, under a real `redrive run --workers`."""

import asyncio
import os
import sys
from pathlib import Path

import psutil

from tools.chaos.app import MENDED_VARIABLE
from tools.chaos.journal import PIPE_VARIABLE, Journal
from tools.chaos.sites import Site


class Crew:
    """The supervisor process and its workers."""

    supervisor: asyncio.subprocess.Process | None = None

    def __init__(self, site: Site, journal: Journal, count: int, log: Path, mended: Path) -> None:
        options = [f"--option={name}={value}" for name, value in site.options.items()]
        self._command = [
            sys.executable,
            "-m",
            "redrive",
            "run",
            "tools.chaos.app:build",
            f"--workers={count}",
            *options,
        ]
        self._environment = os.environ | {
            "REDRIVE_BROKER": site.url,
            PIPE_VARIABLE: str(journal.path),
            MENDED_VARIABLE: str(mended),
        }
        self._log = log

    async def start(self, *arguments: str) -> None:
        """Starts the supervisor, with further arguments for `redrive run`."""
        self.supervisor = await asyncio.create_subprocess_exec(
            *self._command,
            *arguments,
            env=self._environment,
            cwd=Path(__file__).parents[2],
            stderr=asyncio.subprocess.PIPE,
        )
        self._logging = asyncio.create_task(self._keep_log(self.supervisor))

    @property
    def status(self) -> int | None:
        """The supervisor's exit status, or `None` if it has not ended."""
        return self.supervisor.returncode if self.supervisor else None

    def workers(self) -> list[psutil.Process]:
        """Returns the worker processes that exist now."""
        return psutil.Process(self.supervisor.pid).children() if self.supervisor and self.status is None else []

    async def ended(self) -> int:
        """Waits until the supervisor has ended and its log is written, and returns its exit status."""
        assert self.supervisor
        await self._logging
        return await self.supervisor.wait()

    async def stop(self) -> int:
        """Stops the supervisor with SIGTERM, and returns its exit status."""
        if self.supervisor and self.status is None:
            self.supervisor.terminate()
        return await self.ended() if self.supervisor else 0

    async def _keep_log(self, supervisor: asyncio.subprocess.Process) -> None:
        """Through a pipe, since a worker whose disk is full could not write to the file."""
        assert supervisor.stderr
        with self._log.open("ab", buffering=0) as log:
            while text := await supervisor.stderr.read(2**16):
                log.write(text)
