"""One pass over the dead letters, which the page reads while it is under way.

It keeps a short line for each letter. Paging and choosing a cause then need no broker, and a replay takes exactly
the letters that the operator was shown.
"""

import asyncio
import secrets
import sys
import time
from collections import defaultdict
from contextlib import aclosing
from typing import Any

from msgspec import Struct

from redrive.deadletters import DeadLetters, Filter, Found, KeyState, MissingLetter
from redrive.deadletters.causes import Tally, cause_ids
from redrive.errors import BROKER_ERRORS
from redrive.telemetry.redact import scrub

_KEPT = 2
_PREVIEW = 100
_MISSING_SHOWN = 10


class Line(Struct, gc=False):
    """One letter's row in the page's list."""

    id: str
    consumer: str
    at: float | None
    key: str | None
    body: str | None
    error: str
    # How many messages wait behind it, or `None` if it holds no key.
    parked: int | None
    overtaken: bool


class Scan:
    """One pass over the letters that match a filter."""

    def __init__(self, letters: DeadLetters, chosen: Filter) -> None:
        self.id = secrets.token_hex(6)
        self.fault: str | None = None
        # The letters that hold a key and are not listed. It can only shrink, so its length says which they are.
        self.missing: list[MissingLetter] = []
        self._parked_unknown: list[str] = []
        self._filter = chosen
        self._lines: list[Line] = []
        self._by_cause: defaultdict[str, list[Line]] = defaultdict(list)
        self._tally = Tally()
        self._took = 0.0
        self.task = asyncio.create_task(self._read(letters, chosen))

    def lines(self, cause: str | None) -> list[Line]:
        """Returns the rows of one cause, or of all."""
        return self._by_cause.get(cause, []) if cause else self._lines

    def page(self, cause: str | None, start: int, count: int) -> dict[str, Any]:
        """Returns one page of rows, with the causes and counts so far."""
        lines = self.lines(cause)
        return {
            "id": self.id,
            "done": self.task.done(),
            "took": self._took,
            "fault": self.fault,
            "total": len(self._lines),
            "causes": self._tally.causes(),
            # What `chosen` counts, so that a confirmation can say so.
            "cause": cause,
            "filter": {name: getattr(self._filter, name) for name in ("search", "consumer", "kind", "since")},
            "chosen": len(lines),
            "holding": sum(line.parked is not None for line in lines),
            "parked": sum(line.parked or 0 for line in lines),
            "overtaken": sum(line.overtaken for line in lines),
            "lines": lines[start : start + count],
            "missing": self.missing_summary(),
            "parked_unknown": self._parked_unknown,
        }

    def missing_summary(self) -> dict[str, Any]:
        """Returns the counts of what is parked behind letters that are not listed, and the oldest few keys."""
        return {
            "keys": len(self.missing),
            "parked": sum(letter.parked for letter in self.missing),
            "consumers": sorted({letter.consumer for letter in self.missing}),
            "oldest": [{**it._asdict(), "key": preview(it.key)} for it in self.missing[:_MISSING_SHOWN]],
        }

    async def _read(self, letters: DeadLetters, chosen: Filter) -> None:
        began = time.monotonic()
        # Until the end is reached, so that part of the letters is never taken for all of them.
        fault: str | None = "The reading was cut short. The console's terminal may say why."
        try:
            parked = await letters.parked_keys(chosen.consumer, allow_unknown=True)
            self._parked_unknown = [scrub(text) for text in parked.unknown.values()]
            async with aclosing(letters.browse(chosen)) as batches:
                async for batch in batches:
                    for found in batch:
                        self._tally.add(*found, key := parked.of(*found))
                        self._lines.append(line := _line(found, key))
                        for cause in {*cause_ids(*found)}:
                            self._by_cause[cause].append(line)
            for lines in (self._lines, *self._by_cause.values()):
                lines.reverse()
                lines.sort(key=lambda line: -(line.at or 0))
            self.missing = await letters.missing(parked)
            fault = None
        except BROKER_ERRORS as error:
            fault = scrub(str(error))
        finally:
            self.fault, self._took = fault, time.monotonic() - began


class Scans:
    """The latest few scans, by id."""

    def __init__(self, letters: DeadLetters) -> None:
        self._letters = letters
        self._scans: dict[str, Scan] = {}

    def begin(self, chosen: Filter, replaces: str | None) -> Scan:
        """Starts a scan, and drops the one that it replaces and any old ones."""
        for old in [replaces, *list(self._scans)[: 1 - _KEPT]]:
            if scan := self._scans.pop(old or "", None):
                scan.task.cancel()
        scan = Scan(self._letters, chosen)
        self._scans[scan.id] = scan
        return scan

    def get(self, id: str) -> Scan | None:
        """Returns the scan with this id, unless it has been dropped."""
        return self._scans.get(id)

    async def close(self) -> None:
        """Ends the scans that are still reading."""
        for scan in self._scans.values():
            scan.task.cancel()
        await asyncio.gather(*(scan.task for scan in self._scans.values()), return_exceptions=True)


def _line(found: Found, state: KeyState) -> Line:
    consumer, letter = found
    failure = letter.failure
    error = sys.intern((failure.error_message or failure.error_type)[:_PREVIEW])
    key, body = preview(letter.key), preview(letter.body)
    parked = state.parked if state.hold_id else None
    return Line(letter.id, consumer, failure.failed_at, key, body, error, parked, state.overtaken)


def preview(value: bytes | None) -> str | None:
    """Returns the start of a key or a body, as text."""
    return None if value is None else value[:_PREVIEW].decode(errors="backslashreplace")[:_PREVIEW]
