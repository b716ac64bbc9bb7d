"""Runs the real command, and counts its workers' successes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.harness import Job, Meter
from benchmarks.workers.app import JOB_VARIABLE, NUMBER_BYTES


def consume(job: Job, meter: Meter) -> None:
    command = [sys.executable, "-m", "redrive", "run", "benchmarks.workers.app:build", f"--workers={job['workers']}"]
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(path := f"{folder}/successes")
        pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        environment = os.environ | {"REDRIVE_BROKER": job["broker"], JOB_VARIABLE: json.dumps(job | {"pipe": path})}
        with subprocess.Popen(command, env=environment) as supervisor:
            try:
                _count(pipe, supervisor, meter)
            finally:
                supervisor.terminate()


def _count(pipe: int, supervisor: subprocess.Popen[bytes], meter: Meter) -> None:
    seen: set[bytes] = set()
    while not meter.over:
        if supervisor.poll() is not None:
            raise RuntimeError(f"The supervisor exited with status {supervisor.returncode}.")
        time.sleep(0.02)
        with suppress(BlockingIOError):
            data = os.read(pipe, 2**16)
            if not seen:
                for worker in psutil.Process(supervisor.pid).children():
                    meter.watch(worker.pid)
            seen.update(data[start : start + NUMBER_BYTES] for start in range(0, len(data), NUMBER_BYTES))
            meter.tick(len(data) // NUMBER_BYTES)
            if len(seen) != meter.done:
                raise RuntimeError("A message was handled twice.")
