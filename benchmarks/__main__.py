"""Run redrive and its peers in turn on the same broker and data, and print the ratios."""

import argparse
import signal
import sys
from pathlib import Path

import msgspec

from benchmarks.harness import Row, Suite
from benchmarks.harness.discovery import load_suite, suite_names
from benchmarks.harness.report import describe_machine, print_machine, print_row
from benchmarks.harness.runner import RowResult, run_rows, servers_running


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(suite_names())} (default: all)")
    parser.add_argument("--only", action="append", metavar="ROW", help="run only this row; may be repeated")
    parser.add_argument("--contender", action="append", metavar="NAME", help="run only this one; may be repeated")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="run each contender from there too, in turn")
    parser.add_argument("--quick", action="store_true", help="one short run of each: a check, not a figure to quote")
    parser.add_argument("--repeats", type=int, metavar="N", help="runs to take the median of (default: 5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here, after every run")
    parser.add_argument("--profile", type=Path, metavar="FOLDER", help="write a cProfile file for each contender here")
    parser.add_argument("--list", action="store_true", help="name the rows and their contenders, and run nothing")
    return parser


def _own_suites() -> list[str]:
    """The suite `targets` only repeats rows of the others."""
    return [name for name in suite_names() if name != "targets"]


def choose(options: argparse.Namespace) -> list[tuple[str, Suite, Row]]:
    def check(what: str, wanted: list[str] | None, known: list[str]) -> None:
        if unknown := set(wanted or ()) - set(known):
            parser().error(f"no {what} is named {min(unknown)!r}; choose from: {', '.join(dict.fromkeys(known))}")

    check("suite", options.suites, suite_names())
    suites = {name: load_suite(name) for name in options.suites or _own_suites()}
    rows = [(name, suite, row) for name, suite in suites.items() for row in suite.rows]
    check("row", options.only, [row.name for *_, row in rows])
    rows = [(name, suite, row) for name, suite, row in rows if not options.only or row.name in options.only]
    check("contender", options.contender, [one.name for *_, row in rows for one in row.contenders])
    if options.contender:
        rows = [(name, suite, row.among(options.contender)) for name, suite, row in rows]
    if options.beside:
        rows = [(name, suite, row.beside(options.beside.resolve())) for name, suite, row in rows]
    return [(name, suite, row) for name, suite, row in rows if row.contenders]


def main() -> int:
    options = parser().parse_args()
    rows = choose(options)
    if options.list:
        for name, _, row in rows:
            print(f"{name} --only {row.name}: {row.title} ({', '.join(one.name for one in row.contenders)})")
        return 0
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))  # So that clean-up runs.
    repeats = options.repeats or (1 if options.quick else 5)
    machine = describe_machine({package for _, suite, _ in rows for package in suite.packages})
    print_machine(machine)
    results: list[RowResult] = []

    def save(unfinished: RowResult) -> None:
        if options.json:
            document = {"version": 1, "machine": machine, "quick": options.quick, "rows": [*results, unfinished]}
            # It is written beside the file and then moved, so that an interruption never leaves half of one.
            draft = options.json.with_name(f"{options.json.name}.part")
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(document)))
            draft.replace(options.json)

    with servers_running({server for _, suite, row in rows for server in (*suite.servers, *row.servers)}):
        named = [(name, row) for name, _, row in rows]
        for result in run_rows(named, quick=options.quick, repeats=repeats, profiles=options.profile, after_run=save):
            results.append(result)
            print_row(result)
    return 1 if any(result.failures for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
