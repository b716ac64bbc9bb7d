"""The process in which one contender runs once: `python -m benchmarks.harness.child ENTRY JOB RESULT [PROFILE]`."""

import cProfile
import inspect
import pkgutil
import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec
import uvloop

from benchmarks.harness.meter import Meter
from redrive.cli.loop import calm_collector


def main(entry: str, job_json: str, result: str, profile: str | None = None) -> None:
    job = msgspec.json.decode(job_json)
    meter = Meter(job.get("count"), job["seconds"], job["warmup"])
    contender = pkgutil.resolve_name(entry)
    calm_collector()  # As `redrive run` does; the peers get the same benefit.
    with ExitStack() as stack:
        if profile:
            stack.callback(stack.enter_context(cProfile.Profile()).dump_stats, profile)
        if inspect.iscoroutinefunction(contender):
            uvloop.run(contender(job, meter))
        else:
            contender(job, meter)
    Path(result).write_bytes(msgspec.json.encode(meter.measurement()))


if __name__ == "__main__":
    main(*sys.argv[1:])
