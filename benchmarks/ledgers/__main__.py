"""Run redrive and its peers with default settings through failures, and print what became of every message."""

import argparse
import asyncio
import tempfile
from dataclasses import astuple, fields
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.harness.runner import servers_running
from benchmarks.ledgers.consumers import CONSUMERS, Consumer
from benchmarks.ledgers.dependency import MESSAGES, SCENARIOS
from benchmarks.ledgers.ledger import Ledger
from benchmarks.ledgers.supervisor import supervise


async def run(scenario: str, consumers: list[Consumer], logs: Path) -> Table:
    """All at once, each on its own topic or queue, since they mostly wait."""
    async with asyncio.TaskGroup() as group:
        runs = [
            group.create_task(supervise(one, SCENARIOS[scenario](), logs / f"{scenario}-{one.broker}-{one.name}.log"))
            for one in consumers
        ]
    title = f"{scenario}: {SCENARIOS[scenario].title} ({MESSAGES:,} in all)"
    table = Table("", "", title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for figure in fields(Ledger):
        table.add_column("\n".join(figure.name.rsplit("_", 1)).replace("_", " "), justify="right")
    for consumer, done in zip(consumers, runs, strict=True):
        table.add_row(consumer.broker, consumer.name, *(f"{count:,}" for count in astuple(done.result())))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ledgers", description=__doc__)
    names = list(dict.fromkeys(one.name for one in CONSUMERS))
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="run only this; may be repeated")
    parser.add_argument("--consumer", action="append", choices=names, help="run only this; may be repeated")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep each consumer's output here")
    options = parser.parse_args()
    consumers = [one for one in CONSUMERS if one.name in (options.consumer or names)]
    with servers_running({one.broker for one in consumers}), tempfile.TemporaryDirectory() as scratch:
        logs = options.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        for scenario in options.scenario or SCENARIOS:
            Console(width=140).print(asyncio.run(run(scenario, consumers, logs)), "")


if __name__ == "__main__":
    main()
