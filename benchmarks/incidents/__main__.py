"""Run redrive and its peers through incidents, and write what became of every message into the docs."""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness.runner import servers_running
from benchmarks.incidents import report
from benchmarks.incidents.catalogue import INCIDENTS, Incident
from benchmarks.incidents.contenders import CONTENDERS, Contender
from benchmarks.incidents.supervisor import Run

_STARTING_AT_ONCE = 3


async def run_all(pairs: list[tuple[Incident, Contender]], jobs: int, logs: Path, results: report.Results) -> None:
    """Adds each run's ledger to `results` as it ends. Many run at once, since they mostly wait."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * jobs))
    running, starting, began = asyncio.Semaphore(jobs), asyncio.Semaphore(_STARTING_AT_ONCE), time.monotonic()

    async def run(incident: Incident, contender: Contender) -> None:
        name = f"{incident.name}.{contender.name}"
        async with running:
            try:
                ledger = await Run(contender, incident, logs / f"{name}.log").measure(starting)
            except Exception:
                print(f"{name} could not be run.\n{traceback.format_exc()}", file=sys.stderr)
                return
        results[incident.name, contender.name] = ledger
        print(f"{time.monotonic() - began:.0f} s, {len(results)} of {len(pairs)}: {name} {ledger}", file=sys.stderr)

    await asyncio.gather(*(run(*pair) for pair in pairs))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.incidents", description=__doc__)
    names = [one.name for one in INCIDENTS]
    parser.add_argument("--only", action="append", choices=names, help="run only this incident; may be repeated")
    parser.add_argument(
        "--contender",
        action="append",
        metavar="PART",
        help="run only those with this in their name, such as redrive or repid.rabbitmq.tuned; may be repeated",
    )
    parser.add_argument("--jobs", type=int, default=30, help="how many run at once (30)")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep each contender's output here")
    parser.add_argument("--print", action="store_true", help="print the tables, and change no file")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    for part in options.contender or ():
        if not any(part in one.name for one in CONTENDERS):
            parser.error(f"no contender has {part!r} in its name: {', '.join(one.name for one in CONTENDERS)}")
    return options


def main() -> int:
    options = _parse_arguments()
    incidents = [one for one in INCIDENTS if not options.only or one.name in options.only]
    contenders = [one for one in CONTENDERS if any(part in one.name for part in options.contender or [""])]
    pairs = [(incident, one) for incident in incidents for one in contenders if one.takes_part_in(incident)]
    results: report.Results = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the contenders are stopped too.
    with servers_running({one.site.broker.lower() for one in contenders}), tempfile.TemporaryDirectory() as scratch:
        logs = options.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        try:
            asyncio.run(run_all(pairs, options.jobs, logs, results))
        finally:
            if options.print:
                print(report.tables(results, incidents, contenders))
            else:
                # A run that failed or was interrupted must not leave an older figure in its place.
                chosen = {(incident.name, contender.name) for incident, contender in pairs}
                report.save({names: one for names, one in report.load().items() if names not in chosen} | results)
    return len(results) < len(pairs)


if __name__ == "__main__":
    sys.exit(main())
