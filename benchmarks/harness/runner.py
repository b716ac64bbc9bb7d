"""Runs a row: each contender in a fresh process, in turn, several times over."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import msgspec

from benchmarks.harness.meter import Measurement
from benchmarks.harness.plan import Contender, Job, Row, Target
from tools.servers.__main__ import SERVERS
from tools.servers.install import installed

_ROOT = Path(__file__).parents[2]
_START_AND_STOP_SECONDS = 60


@dataclass(frozen=True)
class Verdict:
    """`value` comes from the medians. `spread` is the lowest and the highest value that a single round gave."""

    target: Target
    value: float
    met: bool
    spread: tuple[float, float]


@dataclass(frozen=True)
class RowResult:
    suite: str
    row: str
    title: str
    runs: dict[str, list[Measurement]]
    medians: dict[str, dict[str, float]]
    verdicts: list[Verdict]
    failures: dict[str, str]
    seconds: float


@contextmanager
def servers_running(names: Collection[str]) -> Iterator[None]:
    """Starts those whose variable, such as KAFKA_URL, is not set, and sets it."""
    with ExitStack() as running:
        for name in names:
            if not os.environ.get(variable := f"{name.upper()}_URL"):
                os.environ[variable] = running.enter_context(SERVERS[name]()).url
        yield


def run_rows(
    rows: Iterable[tuple[str, Row]],
    *,
    quick: bool,
    repeats: int,
    profiles: Path | None = None,
    after_run: Callable[[RowResult], None] = lambda _so_far: None,
) -> Iterator[RowResult]:
    """Yields each row's result, given the names of suites and their rows."""
    for prepare, sharing in groupby(rows, key=lambda entry: entry[1].prepare):
        with prepare(quick) as job:
            for suite, row in sharing:
                for so_far in _run_rounds(suite, row, job, repeats, profiles):
                    after_run(so_far)
                yield so_far


def _run_rounds(suite: str, row: Row, job: Job, repeats: int, profiles: Path | None) -> Iterator[RowResult]:
    """Yields the row's result so far after each run.

    A round runs every contender once, so that a slow minute falls on everyone. Each round starts one place further on,
    so that nobody always runs first, on cold caches.
    """
    runs: dict[str, list[Measurement]] = {contender.name: [] for contender in row.contenders}
    failures: dict[str, str] = {}
    began, order = time.monotonic(), deque(row.contenders)
    for _ in range(repeats):
        for contender in [one for one in order if one.name not in failures]:
            profile = profiles.resolve() / f"{suite}-{row.name}-{contender.name}.prof" if profiles else None
            try:
                runs[contender.name].append(_run_once(row, contender, job, profile))
            except Exception as error:
                failures[contender.name] = f"{type(error).__name__}: {error}"
                del runs[contender.name]
            yield _summarise(suite, row, runs, failures, time.monotonic() - began)
        order.rotate(-1)


def _summarise(
    suite: str, row: Row, runs: dict[str, list[Measurement]], failures: dict[str, str], seconds: float
) -> RowResult:
    runs = {name: list(own) for name, own in runs.items() if own}
    medians = {
        name: {figure: statistics.median(run.figures[figure] for run in own) for figure in own[0].figures}
        for name, own in runs.items()
    }
    rounds = [
        {name: run.figures for name, run in zip(runs, one_round, strict=True)}
        for one_round in zip(*runs.values(), strict=False)  # The last round may be unfinished.
    ]
    verdicts = []
    for target in (target.against_quickest(medians) for target in row.targets):
        if (value := target.value(medians)) is not None:
            values = [one for one in map(target.value, rounds) if one is not None] or [value]
            met = target.is_met_by(value) or target.is_waived(medians)
            verdicts.append(Verdict(target, value, met, (min(values), max(values))))
    return RowResult(suite, row.name, row.title, runs, medians, verdicts, dict(failures), seconds)


def _run_once(row: Row, contender: Contender, shared: Job, profile: Path | None) -> Measurement:
    job: Job = {"seconds": 5, "warmup": 0, "run": f"bench-{uuid.uuid4().hex[:10]}"} | shared | contender.options
    with row.stage(job), tempfile.TemporaryDirectory() as folder:
        result, log = Path(folder, "result.json"), Path(folder, "log")
        arguments = [contender.entry, msgspec.json.encode(job).decode(), str(result)]
        if profile:
            profile.parent.mkdir(parents=True, exist_ok=True)
            arguments.append(str(profile))
        timeout = job["warmup"] + job["seconds"] + _START_AND_STOP_SECONDS
        if problem := _run_child(arguments, contender, log, timeout):
            with log.open(errors="replace") as lines:
                raise RuntimeError(f"{problem}. Its last output:\n{''.join(deque(lines, 20))}")
        measurement = msgspec.json.decode(result.read_bytes(), type=Measurement)
        if row.verify:
            row.verify(job, measurement)
        return measurement


def _run_child(arguments: list[str], contender: Contender, log: Path, timeout: float) -> str | None:
    """Says what went wrong, if anything. The child's output goes to a file, so it pays for its logs."""
    checkout, environment = contender.checkout, dict(os.environ)
    if contender.requirement:
        environment["PYTHONPATH"] = str(_installed_apart(contender.requirement))
    command = [
        str(checkout / ".venv/bin/python") if checkout else sys.executable,
        "-m",
        "benchmarks.harness.child",
        *arguments,
    ]
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, cwd=checkout or _ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        status = child.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"it was still running after {timeout:g} s"
    finally:
        with suppress(ProcessLookupError):  # Its group holds any servers or workers that it started.
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return f"it exited with status {status}" if status else None


def _installed_apart(requirement: str) -> Path:
    def install(folder: Path) -> None:
        options = ["--quiet", "--compile-bytecode", "--python", sys.executable, "--target", folder]
        subprocess.run(["uv", "pip", "install", *options, requirement], check=True)

    return installed(f"{requirement}-{sys.implementation.cache_tag}", install)
