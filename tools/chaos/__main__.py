"""`python -m tools.chaos [BROKER...]`. Exits with 1 if a ledger does not balance."""

import argparse
import asyncio
import os
import shutil
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

from redrive.cli.loop import run_loop
from redrive.cli.signals import on_stop_signals
from tools.chaos.app import BATCH_VARIABLE
from tools.chaos.ledger import Ledger
from tools.chaos.run import Plan, run
from tools.chaos.sites import BROKERS, KAFKA_CLUSTER

_LEAST_FOR_A_FAULT = 500


def main() -> int:
    """Runs on each chosen broker in turn, prints its ledger, and returns the exit status."""
    known = (*BROKERS, KAFKA_CLUSTER)
    parser = argparse.ArgumentParser("python -m tools.chaos", description="Breaks workers and brokers under load.")
    parser.add_argument("brokers", nargs="*", metavar="BROKER", help=f"{', '.join(known)} (default: all but the last)")
    parser.add_argument("--messages", type=int, default=50_000, help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=4000, help="messages a second (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="decides the faults' order and length")
    parser.add_argument("--partitions", type=int, metavar="N", help="gives rabbitmq the option of that name")
    parser.add_argument("--batch", type=int, default=0, metavar="N", help="run a batch handler, N messages at a time")
    given = parser.parse_args()
    if given.batch < 0:
        parser.error("--batch must be at least 0")
    # The workers inherit it.
    os.environ[BATCH_VARIABLE] = str(given.batch)
    if given.partitions is not None and given.brokers != ["rabbitmq"]:
        parser.error("--partitions is for the broker rabbitmq alone; name it")
    if unknown := set(given.brokers) - set(known):
        parser.error(f"there is no broker {min(unknown)!r}; choose from {', '.join(known)}")
    if given.faults < 0 or given.workers < 1 or not given.rate > 0:
        parser.error("--workers and --rate must be above 0, and --faults at least 0")
    if given.messages < (least := _LEAST_FOR_A_FAULT * (given.faults + 2)):
        parser.error(f"{given.faults} faults need at least {least} messages")
    balanced, enough = True, threading.Event()
    for broker in given.brokers or BROKERS:
        print(f"{broker}: {given.messages:,} messages, {given.faults} faults, {given.workers} workers", flush=True)
        folder = Path(tempfile.mkdtemp(prefix="redrive-chaos-"))
        plan = Plan(broker, given.messages, given.faults, given.workers, given.rate, given.seed, given.partitions)
        ledger = run_loop(_run(plan, folder, enough))
        print(f"\n{ledger}\n", flush=True)
        if ledger.balances:
            shutil.rmtree(folder)
        else:
            balanced = False
            print(f"The workers' log is {folder / 'workers.log'}.\n")
        if enough.is_set():
            return 130
    return 0 if balanced else 1


async def _run(plan: Plan, folder: Path, enough: threading.Event) -> Ledger:
    """A signal ends the run after the current fault, with its ledger. A second one ends it at once."""
    running = asyncio.create_task(run(plan, folder, partial(print, flush=True), enough.is_set))
    with on_stop_signals(enough.set, lambda _: running.get_loop().call_soon_threadsafe(running.cancel)):
        return await running


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(130)
