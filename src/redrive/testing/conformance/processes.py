"""Runs worker.py under `redrive run`, and reads the journal that it keeps."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from asyncio.subprocess import Process
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import DEADLINE


class Entry(NamedTuple):
    """One line of the workers' journal."""

    pid: int
    event: str
    number: int
    attempt: int


class Processes:
    """The worker processes of one scenario."""

    def __init__(self, harness: Harness, folder: Path) -> None:
        self._harness = harness
        self._folder = folder
        self._started: list[Process] = []
        self._entries: list[Entry] = []
        (folder / "journal").touch()
        # A copy starts faster than the original, whose package imports pytest.
        shutil.copy(Path(__file__).with_name("worker.py"), folder)
        self._read_up_to = 0

    async def start(self, *arguments: str, **behaviour: Any) -> Process:
        """Starts a worker. worker.py lists the behaviours."""
        harness = self._harness
        scenario = {
            "topic": harness.topic,
            "group": harness.group,
            "options": {harness.kind: harness.options},
            "folder": str(self._folder),
            "park_for": None if harness.capabilities.parks else 0,
        }
        command = [sys.executable, "-m", "redrive", "run", "worker:app", "--broker", harness.url, *arguments]
        environment = os.environ | {"SCENARIO": json.dumps(scenario | behaviour), "REDRIVE_STATE": harness.state or ""}
        # Processes on different machines share no temporary folder.
        environment["TMPDIR"] = tempfile.mkdtemp(dir=self._folder)
        process = await asyncio.create_subprocess_exec(*command, env=environment, cwd=self._folder)
        self._started.append(process)
        return process

    async def supervise(self, workers: int, seconds: float = DEADLINE, **behaviour: Any) -> int:
        """Runs that many workers until nothing is left, and returns the supervisor's exit status."""
        supervisor = await self.start("--until-idle", f"--workers={workers}", **behaviour)
        return await asyncio.wait_for(supervisor.wait(), seconds)

    async def finish(self, **behaviour: Any) -> int:
        """Runs a worker until nothing is left, and returns its exit status."""
        return await self.exit_status(await self.start("--until-idle", **behaviour))

    async def exit_status(self, process: Process) -> int:
        """Waits for the process to end, and returns its exit status."""
        async with asyncio.timeout(DEADLINE):
            return await process.wait()

    async def kill(self, process: Process) -> None:
        """Kills the process, and waits until it has ended."""
        process.kill()
        await process.wait()

    def open_gate(self) -> None:
        """Lets the `gated` messages finish."""
        (self._folder / "gate").touch()

    def entries(self, event: str, process: Process | None = None) -> list[Entry]:
        """Returns the journal's entries for the event so far, from one process or from all."""
        with (self._folder / "journal").open("rb") as journal:
            journal.seek(self._read_up_to)
            lines = [line for line in journal if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        self._entries += [Entry(*json.loads(line)) for line in lines]
        return [found for found in self._entries if found.event == event and (not process or found.pid == process.pid)]

    def numbers(self, event: str, process: Process | None = None) -> list[int]:
        """Returns the message number of each of those `entries`."""
        return [entry.number for entry in self.entries(event, process)]

    def lone_runs(self) -> int:
        """How many messages succeeded with no other begun beside them. It means something only if they take `work`."""
        self.entries("began")
        count, running, alone = 0, Counter[int](), {}
        for pid, event, number, _ in self._entries:
            if event == "began":
                alone[pid] = None if running[pid] else number
                running[pid] += 1
            elif event == "succeeded":
                running[pid] -= 1
                count += alone[pid] == number
        return count

    async def close(self) -> None:
        """Kills the processes that are still running."""
        for process in self._started:
            if process.returncode is None:
                await self.kill(process)
