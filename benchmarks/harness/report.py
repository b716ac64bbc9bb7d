"""Prints the machine and each row's figures."""

import os
import platform
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.harness.runner import RowResult, Verdict

_HEADINGS = {"rate": "a second", "cpu_us": "CPU µs each", "peak_mb": "peak MB"}
_console = Console(markup=False, highlight=False, width=120)


def describe_machine(packages: Collection[str]) -> dict[str, str]:
    memory = psutil.virtual_memory().total / 2**30
    installed = {found.name.lower().replace("_", "-"): found.version for found in metadata.distributions()}
    return {
        "hardware": f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
        "versions": ", ".join(
            f"{name} {installed.get(name, 'missing')}" for name in sorted({"redrive", "uvloop", *packages})
        ),
    }


def print_machine(machine: dict[str, str]) -> None:
    for name, text in machine.items():
        _console.print(f"{name}: {text}")


def print_row(result: RowResult) -> None:
    _console.print(f"\n{result.suite} {result.row}: {result.title}", style="bold")
    figures = list(dict.fromkeys([*_HEADINGS, *(name for own in result.medians.values() for name in own)]))
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in (*(_HEADINGS.get(name, name) for name in figures), "runs", "slowest to fastest"):
        table.add_column(heading, justify="right")
    for name, medians in result.medians.items():
        rates = [run.figures["rate"] for run in result.runs[name]]
        cells = [_number(medians[figure]) if figure in medians else "" for figure in figures]
        table.add_row(name, *cells, str(len(rates)), f"{_number(min(rates))} to {_number(max(rates))}")
    _console.print(table)
    for verdict in result.verdicts:
        _console.print(_verdict_line(verdict))
    for name, failure in result.failures.items():
        _console.print(f" FAILED {name}: {failure}", style="red", soft_wrap=True)


def _verdict_line(verdict: Verdict) -> Text:
    target = verdict.target
    against = target.against if isinstance(target.against, str | None) else _number(target.against)
    subject = f"({target.subject} - {target.allowance:g})" if target.allowance else target.subject
    text = f"{subject}{f' / {against}' if against else ''}, {target.figure}: {_number(verdict.value)}"
    limits = {"at least": target.at_least, "at most": target.at_most}
    bounds = ", ".join(f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
    if not bounds:
        return Text(f"        {text}")
    if verdict.met and not target.is_met_by(verdict.value):
        bounds += "; waived, since both are near the ceiling"
    return Text.assemble((" met    ", "green") if verdict.met else (" MISSED ", "red"), f"{text} ({bounds})")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
