"""Runs commands and times them whole, from the start of a process to its end."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.commands.shop import JOB_VARIABLE
from benchmarks.harness import Job, Meter

REDRIVE = (sys.executable, "-m", "redrive")
TARGET = "benchmarks.commands.shop:build"
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Shell:
    def __init__(self, job: Job, meter: Meter, output: Path) -> None:
        self.seconds = self.cpu = 0.0
        # No process is reported as smaller than the one that started it, which has about 30 MB.
        self.peak = 0
        self._meter = meter
        self._output = output
        self._environment = os.environ | {JOB_VARIABLE: json.dumps(job), "REDRIVE_BROKER": job.get("broker", "")}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def time(self, figure: str, *command: str, says: str = "", times: int = 1) -> None:
        """Notes the median as `figure`. The command must succeed, and its output must end near `says`."""
        took = statistics.median(self.run(*command) for _ in range(times))
        if says not in (ending := self._ending()):
            raise RuntimeError(f"{command} did not say {says!r}, but: {ending[-500:]}")
        self.note(figure, took)

    def note(self, figure: str, seconds: float) -> None:
        self._meter.note(f"{figure}_ms", seconds * 1000)
        self.seconds += seconds

    def run(self, *command: str) -> float:
        with self._output.open("wb") as output:
            began = time.perf_counter()
            with self.started(*command, stdout=output) as process:
                self.wait_for(process)
            return time.perf_counter() - began

    def lines(self) -> Iterator[bytes]:
        """Of the latest command's output."""
        with self._output.open("rb") as output:
            yield from output

    @contextmanager
    def started(self, *command: str, stdout: object = None) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(command, stdout=stdout, env=self._environment) as process:
            try:
                yield process
            finally:
                process.terminate()

    def wait_for(self, process: subprocess.Popen[bytes]) -> None:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise RuntimeError(f"{process.args} exited with status {process.returncode}.")
        self.cpu += usage.ru_utime + usage.ru_stime
        self.peak = max(self.peak, usage.ru_maxrss * _MAXRSS_UNIT)

    def _ending(self) -> str:
        with self._output.open("rb") as output:
            output.seek(max(self._output.stat().st_size - 2**16, 0))
            return output.read().decode(errors="replace")


@contextmanager
def timing(job: Job, meter: Meter) -> Iterator[Shell]:
    """The rate is the job's `size` over the sum of its figures. CPU is that of every process, repeats included."""
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(job, meter, Path(folder, "output"))
        meter.tick()
        yield shell
    size = job.get("size", 1)
    meter.note("rate", size / shell.seconds)
    meter.note("cpu_us", shell.cpu / size * 1e6)
    meter.note("peak_mb", shell.peak / 1e6)
    meter.tick()
