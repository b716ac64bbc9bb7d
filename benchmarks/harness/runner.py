"""Runs a row: each contender in a fresh process, in turn, several times over."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.harness.meter import Measurement
from benchmarks.harness.plan import Contender, Job, Row, Target
from tools.servers.__main__ import SERVERS

_ROOT = Path(__file__).parents[2]
_START_AND_STOP_SECONDS = 60


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float
    met: bool


@dataclass(frozen=True)
class RowResult:
    suite: str
    row: str
    title: str
    runs: dict[str, list[Measurement]]
    medians: dict[str, dict[str, float]]
    verdicts: list[Verdict]
    failures: dict[str, str]


@contextmanager
def servers_running(names: Collection[str]) -> Iterator[None]:
    """Starts those whose variable, such as KAFKA_URL, is not set, and sets it."""
    with ExitStack() as running:
        for name in names:
            if not os.environ.get(variable := f"{name.upper()}_URL"):
                os.environ[variable] = running.enter_context(SERVERS[name]()).url
        yield


def run_row(suite: str, row: Row, *, quick: bool, repeats: int, profiles: Path | None = None) -> RowResult:
    runs: dict[str, list[Measurement]] = defaultdict(list)
    failures: dict[str, str] = {}
    with row.prepare(quick) as job:
        for contender in list(row.contenders) * repeats:  # Interleaved, so that a slow minute falls on everyone.
            if contender.name in failures:
                continue
            profile = profiles.resolve() / f"{suite}-{row.name}-{contender.name}.prof" if profiles else None
            try:
                runs[contender.name].append(_run_once(row, contender, job, profile))
            except Exception as error:
                failures[contender.name] = f"{type(error).__name__}: {error}"
                del runs[contender.name]
    medians = {
        name: {figure: statistics.median(run.figures[figure] for run in own) for figure in own[0].figures}
        for name, own in runs.items()
    }
    values = [(target, target.value(medians)) for target in row.targets]
    verdicts = [
        Verdict(target, value, target.is_met_by(value) or target.is_waived(medians))
        for target, value in values
        if value is not None
    ]
    return RowResult(suite, row.name, row.title, dict(runs), medians, verdicts, failures)


def _run_once(row: Row, contender: Contender, shared: Job, profile: Path | None) -> Measurement:
    job: Job = {"seconds": 5, "warmup": 0, "run": f"bench-{uuid.uuid4().hex[:10]}"} | shared | contender.options
    with row.stage(job), tempfile.TemporaryDirectory() as folder:
        result, log = Path(folder, "result.json"), Path(folder, "log")
        arguments = [contender.entry, msgspec.json.encode(job).decode(), str(result)]
        if profile:
            profile.parent.mkdir(parents=True, exist_ok=True)
            arguments.append(str(profile))
        timeout = job["warmup"] + job["seconds"] + _START_AND_STOP_SECONDS
        if problem := _run_child(arguments, contender.checkout, log, timeout):
            with log.open(errors="replace") as lines:
                raise RuntimeError(f"{problem}. Its last output:\n{''.join(deque(lines, 20))}")
        measurement = msgspec.json.decode(result.read_bytes(), type=Measurement)
        if row.verify:
            row.verify(job, measurement)
        return measurement


def _run_child(arguments: list[str], checkout: Path | None, log: Path, timeout: float) -> str | None:
    """Says what went wrong, if anything. The child's output goes to a file, so it pays for its logs."""
    command = [
        str(checkout / ".venv/bin/python") if checkout else sys.executable,
        "-m",
        "benchmarks.harness.child",
        *arguments,
    ]
    with log.open("wb") as output:
        child = subprocess.Popen(command, cwd=checkout or _ROOT, stdout=output, stderr=output, start_new_session=True)
    try:
        status = child.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"it was still running after {timeout:g} s"
    finally:
        with suppress(ProcessLookupError):  # Its group holds any servers or workers that it started.
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return f"it exited with status {status}" if status else None
