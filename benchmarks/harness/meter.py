"""Counts a contender's work and times its steady part."""

import asyncio
import resource
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Measurement:
    """`done` counts all of the run's operations; `timed` those within the `seconds` that the figures cover."""

    done: int
    timed: int
    seconds: float
    figures: dict[str, float]


class _Reading(NamedTuple):
    done: int
    wall: float
    cpu: float


class Meter:
    """Call `tick` as each operation ends, from one thread at a time, and stop once `over` is true.

    The clock starts `warmup` seconds after the first tick, so that nobody is charged for starting up or for joining a
    group. It stops at the `count`th operation or after `seconds`, whichever is first.
    """

    def __init__(self, count: int | None, seconds: float, warmup: float) -> None:
        self.done = 0
        self.over = False
        self._count = count or sys.maxsize
        self._seconds = seconds
        self._warmup = warmup
        self._next_look = 1
        self._first: _Reading | None = None
        self._start: _Reading | None = None
        self._end: _Reading | None = None
        self._ended = threading.Event()
        self._notes: dict[str, float] = {}
        self._watched: list[int] = []

    def tick(self, operations: int = 1) -> None:
        self.done += operations
        if self.done >= self._next_look:
            self._look()

    def wait(self) -> None:
        self._ended.wait()

    async def finished(self) -> None:
        while not self.over:
            await asyncio.sleep(0.05)

    def note(self, figure: str, value: float) -> None:
        """Adds a figure of the contender's own, or replaces a standard one."""
        self._notes[figure] = value

    def watch(self, pid: int) -> None:
        """Takes CPU and memory from that process, such as a server, instead of this one. Call before the first tick."""
        self._watched.append(pid)

    def measurement(self) -> Measurement:
        if not self._start or not self._end or self._end.done == self._start.done:
            raise RuntimeError(f"The run ended after {self.done:,} operations, before it could be timed.")
        if self.done > self._count:
            raise RuntimeError(f"{self.done:,} operations were done, but there were only {self._count:,} to do.")
        timed, seconds = self._end.done - self._start.done, self._end.wall - self._start.wall
        figures = {"rate": timed / seconds, "cpu_us": (self._end.cpu - self._start.cpu) / timed * 1e6}
        return Measurement(self.done, timed, seconds, figures | self._notes)

    def _look(self) -> None:
        # Reading the clock at every tick would slow the fastest contenders most.
        self._next_look = min(self.done + 1 + min(self.done // 100, 1000), self._count)
        now = time.perf_counter()
        self._first = self._first or _Reading(self.done, now, 0)
        if not self._start and now - self._first.wall >= self._warmup:
            self._start = _Reading(self.done, now, self._cpu())
        if self.done >= self._count or (self._start and now - self._start.wall >= self._seconds):
            self._end = _Reading(self.done, now, self._cpu())
            self._notes.setdefault(
                "peak_mb", (sum(_peak_bytes(pid) for pid in self._watched) or _peak_bytes(None)) / 1e6
            )
            self._next_look = sys.maxsize
            self.over = True
            self._ended.set()

    def _cpu(self) -> float:
        if not self._watched:
            return time.process_time()
        import psutil

        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in self._watched)


def _peak_bytes(pid: int | None) -> int:
    if sys.platform == "linux":  # There, getrusage would report the parent's peak if that were higher.
        status = Path(f"/proc/{pid or 'self'}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    import psutil

    return psutil.Process(pid).memory_info().rss if pid else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
