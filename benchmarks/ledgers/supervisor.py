"""Runs one consumer through one scenario, restarting it when it dies."""

import asyncio
import json
import os
import signal
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.ledgers.apps import SETTINGS_VARIABLE
from benchmarks.ledgers.consumers import Consumer
from benchmarks.ledgers.dependency import Dependency
from benchmarks.ledgers.ledger import Ledger, reckon

RESTARTS = 8
# From a process's first call. It outlasts Dramatiq's first backoff, of up to 30 s.
WATCH_SECONDS = 45
_STOP_SECONDS = 15


async def supervise(consumer: Consumer, dependency: Dependency, log: Path) -> Ledger:
    site = consumer.site(f"ledger-{uuid.uuid4().hex[:10]}")
    try:
        await asyncio.to_thread(site.fill)
        async with await asyncio.start_server(dependency.serve, "127.0.0.1", 0) as server:
            settings = site.settings | {"dependency": server.sockets[0].getsockname()[1]}
            command = await asyncio.to_thread(consumer.command, settings)
            restarts = 0
            while await _dies(command, settings, dependency, log) and restarts < RESTARTS:
                restarts += 1
        if not dependency.tries:
            output = await asyncio.to_thread(log.read_text)
            raise RuntimeError(f"{consumer.name} never called its handler. Its log ends:\n{output[-2000:]}")
        unsettled = await asyncio.to_thread(site.unsettled)
        return reckon(dependency, await asyncio.to_thread(site.dead), unsettled, restarts)
    finally:
        await asyncio.to_thread(site.remove)


async def _dies(command: list[str], settings: dict[str, Any], dependency: Dependency, log: Path) -> bool:
    """Runs the command until it dies, or has been watched for long enough and is stopped."""
    dependency.called.clear()
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=os.environ | {SETTINGS_VARIABLE: json.dumps(settings), "REDRIVE_BROKER": settings["url"]},
            cwd=Path(__file__).parents[2],
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    ended, called = asyncio.create_task(process.wait()), asyncio.create_task(dependency.called.wait())
    try:
        await asyncio.wait([ended, called], timeout=WATCH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([ended], timeout=WATCH_SECONDS if called.done() else 0)
        if ended.done():
            return True
        process.terminate()
        await asyncio.wait([ended], timeout=_STOP_SECONDS)
        return False
    finally:
        called.cancel()
        with suppress(ProcessLookupError):  # Its group holds any workers that it started.
            os.killpg(process.pid, signal.SIGKILL)
        await ended
