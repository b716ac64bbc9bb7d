"""Ends a process whose event loop is blocked, uncleanly, so that quarantine finds the message that blocked it.

While the loop makes progress, a thread sends heartbeats to a sentinel. That is a process of its own, since native code
that keeps the GIL would silence any thread of ours.
"""

import asyncio
import math
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType

from redrive.cli.exits import Exit
from redrive.cli.running import sentinel
from redrive.cli.signals import handling
from redrive.consumer import Consumer
from redrive.runtime import Runtime
from redrive.telemetry.logs import logger
from redrive.values import spell_duration

# Beyond the longest time-out, so that a short one does not make a pause of the machine fatal.
_SLACK = 2.0
# A closing lifespan may block the loop for as long as it likes, and keep the GIL for this much longer than a handler.
_LIFESPAN_SLACK = 120.0
_FRAMES_SHOWN = 4


@contextmanager
def watching(runtime: Runtime | None, consumers: Sequence[Consumer], time_as_orphan: float) -> Iterator[None]:
    """Ends the process if its event loop stays blocked.

    The process is also killed `time_as_orphan` after its parent has gone, whatever its time-outs.
    """
    longest = max((consumer.subscription.timeout or math.inf for consumer in consumers), default=math.inf)
    if not runtime or longest == time_as_orphan == math.inf or os.name != "posix":
        yield
        return
    command = [sys.executable, "-I", "-S", sentinel.__file__, *map(str, (os.getpid(), os.getppid(), time_as_orphan))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as child:
        assert child.stdin
        watchdog = _Watchdog(runtime, longest + _SLACK, child.stdin.fileno())
        runtime.before_consuming = watchdog.start
        with handling(sentinel.alarm(), watchdog.end_process):
            try:
                yield
            finally:
                child.kill()
                watchdog.close()


class _Watchdog:
    def __init__(self, runtime: Runtime, limit: float, pipe: int) -> None:
        self._runtime = runtime
        self._limit = limit
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._turns = 0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._send_heartbeats, name="redrive-watchdog", daemon=True)

    def start(self) -> None:
        self._send_heartbeat(self._limit)  # The first handler may take the GIL before the thread has had it.
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _send_heartbeat(self, seconds: float) -> None:
        """Tells the sentinel how long to wait for the next heartbeat."""
        with suppress(OSError):
            os.write(self._pipe, b"%f\n" % seconds)

    def _send_heartbeats(self) -> None:
        seen: object = None
        while not self._closed.wait(sentinel.TICK):
            engines = self._runtime.engines
            if self._runtime.state == "stopping" and not any(engine.in_flight for engine in engines):
                self._send_heartbeat(self._limit + _LIFESPAN_SLACK)
            # One turn of the loop may run many slow handlers, each within its time-out.
            elif seen != (now := (self._turns, asyncio.current_task(self._loop), [each.begun for each in engines])):
                seen = now
                self._send_heartbeat(self._limit)
                self._loop.call_soon_threadsafe(self._turned)

    def _turned(self) -> None:
        self._turns += 1

    def end_process(self, _: int, frame: FrameType | None) -> None:
        try:
            task, engines = asyncio.current_task(self._loop), self._runtime.engines
            running = [attempt.delivery for engine in engines for attempt in engine.running() if attempt.task is task]
            frames = traceback.extract_stack(frame, _FRAMES_SHOWN)
            logger.critical(
                "%s has blocked the event loop for over %s, so the process ends. It is at %s",
                f"The handler of {running[0]}" if running else "Something",
                spell_duration(self._limit),
                ", called from ".join(f"{found.filename}:{found.lineno}" for found in reversed(frames)),
            )
        finally:
            os._exit(Exit.STUCK)
