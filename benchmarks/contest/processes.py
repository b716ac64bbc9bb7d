"""Contenders that run outside the meter's process: a JVM, or several Python processes in one group.

Each prints its counts as JSON lines, and stops when its input is closed. CPU time and memory are summed over them.
"""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE, Process
from collections import Counter

from benchmarks.contest.work import checks_of
from benchmarks.harness import Job, Meter
from benchmarks.harness.data import KEYS
from tools.spring import peer_command

_JVM_FLAGS = ("-XX:+UseCompactObjectHeaders", "-XX:+ExitOnOutOfMemoryError", "-XX:+DisplayVMOutputToStderr")


async def java(job: Job, meter: Meter) -> None:
    if "queue" in job:
        place = {"url": job["broker"], "queue": job["queue"]}
    else:
        place = {"servers": job["servers"], "topic": job["source"], "group": job["run"]}
    settings = place | {name: job[name] for name in ("work", "count", "errors")} | job["java"]
    memory = f"-Xms{job['heap']}m", f"-Xmx{job['heap']}m", f"-XX:+Use{job['collector']}GC"
    await _follow([peer_command(job["main"], *memory, *_JVM_FLAGS, keys=KEYS, **settings)], job, meter)


async def python(job: Job, meter: Meter) -> None:
    await _follow([[sys.executable, "-m", "benchmarks.contest.member", json.dumps(job)]] * job["processes"], job, meter)


async def _follow(commands: list[list[str]], job: Job, meter: Meter) -> None:
    processes = [await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE) for command in commands]
    latest: dict[int, Counter[str]] = {}

    async def read(process: Process) -> None:
        meter.watch(process.pid)
        async for line in process.stdout:
            latest[process.pid] = Counter(json.loads(line))
            total = sum(latest.values(), Counter())
            if not meter.over:
                for check in checks_of(job):
                    meter.note(check, total[check])
            meter.tick(total["done"] - meter.done)
            if meter.over:
                process.stdin.close()
        if await process.wait():
            raise RuntimeError(f"A process exited with status {process.returncode}.")

    await asyncio.gather(*map(read, processes))
