"""Prints the machine and each row's figures, as Markdown."""

import os
import platform
import sysconfig
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.harness.runner import RowResult, Verdict

_HEADINGS = {"rate": "A second", "cpu_us": "CPU µs each", "peak_mb": "Peak MB"}
_console = Console(markup=False, highlight=False, width=240)


def describe_machine(packages: Collection[str]) -> dict[str, str]:
    memory = psutil.virtual_memory().total / 2**30
    installed = {found.name.lower().replace("_", "-"): found.version for found in metadata.distributions()}
    # A Python that was built without profile-guided optimisation is much slower, and a JVM beside it is not.
    build = "optimised" if "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS") else "not optimised"
    return {
        "hardware": f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}, Python {platform.python_version()} ({build})",
        "versions": ", ".join(
            f"{name} {installed.get(name, 'missing')}" for name in sorted({"redrive", "uvloop", *packages})
        ),
    }


def print_machine(machine: dict[str, str]) -> None:
    for name, text in machine.items():
        _console.print(f"- {name}: {text}", soft_wrap=True)


def print_row(result: RowResult) -> None:
    _console.print(f"\n### {result.suite} {result.row}: {result.title} (took {result.seconds:.0f} s)", soft_wrap=True)
    _console.print(_figures_table(result))
    if result.verdicts:
        _console.print(_verdicts_table(result.verdicts))
    for name, failure in result.failures.items():
        _console.print(f"FAILED {name}: {failure}", style="red", soft_wrap=True)


def _figures_table(result: RowResult) -> Table:
    figures = list(dict.fromkeys([*_HEADINGS, *(name for own in result.medians.values() for name in own)]))
    table = Table("Median", box=box.MARKDOWN)
    for heading in (*(_HEADINGS.get(name, name) for name in figures), "Slowest to fastest", "Runs", "Shortest run, s"):
        table.add_column(heading, justify="right")
    for name, medians in result.medians.items():
        runs = result.runs[name]
        rates = [run.figures["rate"] for run in runs]
        cells = [_number(medians[figure]) if figure in medians else "" for figure in figures]
        shortest = min(run.seconds for run in runs)
        table.add_row(name, *cells, _range(min(rates), max(rates)), str(len(runs)), _number(shortest))
    return table


def _verdicts_table(verdicts: list[Verdict]) -> Table:
    table = Table("Comparison", "Of the medians", "Lowest to highest round", "Target", "Outcome", box=box.MARKDOWN)
    for verdict in verdicts:
        target = verdict.target
        against = target.against if isinstance(target.against, str | None) else _number(target.against)
        subject = f"({target.subject} - {target.allowance:g})" if target.allowance else target.subject
        limits = {"at least": target.at_least, "at most": target.at_most}
        bounds = ", ".join(f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
        comparison = f"{subject}{f' / {against}' if against else ''}, {target.figure}"
        outcome = _outcome(verdict) if bounds else ""
        table.add_row(comparison, _number(verdict.value), _range(*verdict.spread), bounds, outcome)
    return table


def _outcome(verdict: Verdict) -> str:
    if not verdict.met:
        return "**MISSED**"
    return "met" if verdict.target.is_met_by(verdict.value) else "waived, since both are near the ceiling"


def _range(lowest: float, highest: float) -> str:
    return f"{_number(lowest)} to {_number(highest)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
