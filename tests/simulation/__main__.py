"""Runs simulated schedules and prints a ledger: python -m tests.simulation --schedules 10000"""

import argparse
import signal
import sys
import threading
from collections import Counter, defaultdict

from tests.simulation.run import simulate

parser = argparse.ArgumentParser(prog="python -m tests.simulation")
parser.add_argument("--seed", type=int, default=0, help="the first seed")
parser.add_argument("--schedules", type=int, default=1)
parser.add_argument("--trace", action="store_true", help="print each schedule and all that happened in it")
parser.add_argument("--batches", action="store_true", help="give the consumer a batch handler")
options = parser.parse_args()

# Ctrl-C ends a long run after the current schedule, with the ledger so far.
enough = threading.Event()
signal.signal(signal.SIGINT, lambda *_: (enough.set(), signal.signal(signal.SIGINT, signal.SIG_DFL)))

totals = defaultdict(Counter)
for seed in range(options.seed, options.seed + options.schedules):
    world, report = simulate(seed, batches=options.batches)
    if options.trace:
        print(world.schedule, world.trace(), sep="\n")
    if report:
        print(report, flush=True)
    for mode in (world.schedule.mode, "all"):
        totals[mode].update(
            {
                "schedules": 1,
                "messages": len(world.messages),
                "faults": len(world.schedule.faults),
                "clean stops": sum(member.ending == "stopped" for member in world.ended),
                "kills": sum(member.ending == "killed" for member in world.ended),
                "dead letters": len(world.letters),
                "duplicates": world.duplicates(),
                "failed": bool(report),
            }
        )
    if enough.is_set():
        break

print(f"{'mix':<10}", *(f"{name:>12}" for name in totals["all"]))
for mode in ("clean", "kills", "everything", "all"):
    print(f"{mode:<10}", *(f"{totals[mode][name]:>12,}" for name in totals["all"]))
if kills := totals["kills"]["kills"]:
    print(
        f"Duplicates for each kill, where kills are the only unclean fault: {totals['kills']['duplicates'] / kills:.2f}"
    )
sys.exit(1 if totals["all"]["failed"] else 130 if enough.is_set() else 0)
