"""Runs worker.py under `redrive run`, and reads the journal that it keeps."""

import asyncio
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.scenarios.waiting import PATIENCE


class Entry(NamedTuple):
    pid: int
    event: str
    number: int
    attempt: int


class Processes:
    def __init__(self, harness, folder):
        self._harness = harness
        self._folder = folder
        self._started = []
        self._entries = []
        (folder / "journal").touch()
        self._read_up_to = 0

    async def start(self, *arguments, **behaviour):
        """worker.py lists the behaviours."""
        harness = self._harness
        scenario = {
            "topic": harness.topic,
            "group": harness.group,
            "options": {harness.kind: harness.options},
            "folder": str(self._folder),
        }
        process = await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-m",
                "redrive",
                "run",
                "tests.scenarios.worker:app",
                "--broker",
                harness.url,
                *arguments,
            ),
            env=os.environ | {"SCENARIO": json.dumps(scenario | behaviour)},
            cwd=Path(__file__).parents[2],
        )
        self._started.append(process)
        return process

    async def supervise(self, workers, patience=PATIENCE, **behaviour):
        """Runs that many workers until nothing is left, and returns the supervisor's exit status."""
        supervisor = await self.start("--until-idle", f"--workers={workers}", **behaviour)
        return await asyncio.wait_for(supervisor.wait(), patience)

    async def finish(self, **behaviour):
        """Runs a worker until nothing is left, and returns its exit status."""
        return await self.exit_status(await self.start("--until-idle", **behaviour))

    async def exit_status(self, process):
        async with asyncio.timeout(PATIENCE):
            return await process.wait()

    async def kill(self, process):
        process.kill()
        await process.wait()

    def open_gate(self):
        (self._folder / "gate").touch()

    def entries(self, event, process=None):
        with (self._folder / "journal").open("rb") as journal:
            journal.seek(self._read_up_to)
            lines = [line for line in journal if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        self._entries += [Entry(*json.loads(line)) for line in lines]
        return [found for found in self._entries if found.event == event and (not process or found.pid == process.pid)]

    def numbers(self, event, process=None):
        return [entry.number for entry in self.entries(event, process)]

    def lone_runs(self):
        """How many messages succeeded with no other begun beside them. It means something only if they take `work`."""
        self.entries("began")
        count, running, alone = 0, Counter(), {}
        for pid, event, number, _ in self._entries:
            if event == "began":
                alone[pid] = None if running[pid] else number
                running[pid] += 1
            elif event == "succeeded":
                running[pid] -= 1
                count += alone[pid] == number
        return count

    async def close(self):
        for process in self._started:
            if process.returncode is None:
                await self.kill(process)
