"""Keeps the results in a file, and writes them into docs/explanation/peers.md as tables."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.incidents.catalogue import INCIDENTS, Incident
from benchmarks.incidents.contenders import CONTENDERS, Contender
from benchmarks.incidents.ledger import Ledger

# The ledger of each incident and contender, by their names.
Results = dict[tuple[str, str], Ledger]

RESULTS = Path(__file__).with_name("results.jsonl")
PAGE = Path(__file__).parents[2] / "docs/explanation/peers.md"
_TABLES = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)
_COLUMNS = {
    "handled": "Handled",
    "lost": "Lost",
    "healthy_dead": "Healthy dead",
    "bad_dead": "Bad dead",
    "waiting": "Waiting",
    "held": "Held",
    "out_of_order": "Out of order",
    "duplicates": "Duplicates",
    "delay": "Delay (s)",
    "recovery": "Recovery (s)",
    "failed_calls": "Failed calls",
    "restarts": "Restarts",
}
_HARMS = ("lost", "healthy_dead", "out_of_order", "waiting")


def load() -> Results:
    rows = [json.loads(line) for line in RESULTS.read_text().splitlines()]
    return {(row.pop("incident"), row.pop("contender")): Ledger(**row) for row in rows}


def save(results: Results) -> None:
    rows = ({"incident": names[0], "contender": names[1], **asdict(results[names])} for names in sorted(results))
    RESULTS.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    PAGE.write_text(page_with(results))


def page_with(results: Results) -> str:
    """Returns the page, with these results in place of its tables."""
    return _TABLES.sub(lambda _: f"\n{tables(results, INCIDENTS, CONTENDERS)}\n\n", PAGE.read_text())


def tables(results: Results, incidents: Sequence[Incident], contenders: Sequence[Contender]) -> str:
    """Returns the summary and a section for each incident, in Markdown."""
    parts = [
        "## Summary",
        "Each figure is the number of incidents in which that harm came to at least one message.",
        _summary(results, incidents, contenders),
    ]
    for incident in incidents:
        rows = [
            (one, _cells(results[incident.name, one.name]) if (incident.name, one.name) in results else ["not run"])
            for one in contenders
            if one.takes_part_in(incident)
        ]
        parts += [f"## {incident.title}", f"`{incident.name}`: {incident.story}", _table(_COLUMNS.values(), rows)]
    return "\n\n".join(parts)


def _summary(results: Results, incidents: Sequence[Incident], contenders: Sequence[Contender]) -> str:
    rows = []
    for contender in contenders:
        ledgers = [results[names] for one in incidents if (names := (one.name, contender.name)) in results]
        harms = [str(sum(getattr(ledger, harm) > 0 for ledger in ledgers)) for harm in _HARMS]
        rows.append((contender, [str(len(ledgers)), *harms] if ledgers else ["not run"]))
    return _table(["Incidents run", *(_COLUMNS[harm] for harm in _HARMS)], rows)


def _cells(ledger: Ledger) -> list[str]:
    cells = []
    for name in _COLUMNS:
        figure = getattr(ledger, name)
        text = "-" if figure is None else f"{figure:,}"
        if name in ("delay", "recovery") and figure is not None and ledger.waiting:
            text = f"≥ {text}"
        cells.append(f"**{text}**" if name in _HARMS and figure else text)
    return cells


def _table(headings: Iterable[str], rows: Iterable[tuple[Contender, list[str]]]) -> str:
    headings = list(headings)
    lines = [["Broker", "Library", "Settings", *headings], ["---"] * 3 + ["--:"] * len(headings)]
    for one, cells in rows:
        lines.append([one.site.broker, one.library, one.settings, *cells, *[""] * (len(headings) - len(cells))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
