"""The letters of a snapshot that match a search. A replay takes exactly these, which the operator was shown."""

import asyncio
import json
import sqlite3
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from redrive.brokers.shared.scratch import scratch_database
from redrive.console.details import line_of, preview
from redrive.console.snapshot import CUT_SHORT, Snapshot, disk_fault
from redrive.deadletters import Cause, Filter, KeyState, MissingLetters
from redrive.deadletters.causes import VARIOUS, Tally
from redrive.deadletters.filters import EVERYTHING

_CAUSES_SHOWN = 200
_MISSING_SHOWN = 10
# `parked` is how many messages wait behind a letter, or null if it holds no key. `overtaken` is null while
# neither is known.
_SCHEMA = """
    CREATE TABLE letters (consumer, id, chunk, place, at, cause, various, parked, overtaken);
    CREATE INDEX by_time ON letters (at);
    CREATE INDEX by_cause ON letters (cause, at)"""


class Listing:
    """The letters of a snapshot that match a filter, the newest first. It can be read while it is being made."""

    def __init__(self, snapshot: Snapshot, chosen: Filter) -> None:
        self.snapshot = snapshot
        self.filter = chosen
        self.fault: str | None = None
        self.total = 0
        # The letters that hold a key and are not listed. It can only shrink, so its length says which they are.
        self.missing = snapshot.missing
        # The epoch time at which it was complete.
        self.ended_at = 0.0
        self._database = scratch_database(self, _SCHEMA)
        self._tally = Tally()
        self._causes: list[Cause] = []
        self._recount_at = 0.0
        self._sums: dict[str | None, dict[str, int]] = {}
        self.task = asyncio.create_task(self._read())

    def page(self, cause: str | None, start: int, count: int) -> dict[str, Any]:
        """Returns one page of the rows of a cause, or of all, with the causes and counts so far."""
        causes = self._count_causes()
        chosen = next((it for it in causes if it.id == cause), None)
        places = self._select("chunk, place", cause, f"ORDER BY at DESC, rowid DESC LIMIT {count} OFFSET {start}")
        chunk = lru_cache(4)(self.snapshot.chunk)
        return {
            "done": self.task.done(),
            "fault": self.fault,
            "parked_unknown": self.snapshot.parked_unknown,
            "at": self.snapshot.at,
            "version": self.snapshot.version,
            "total": self.total,
            "causes": causes[:_CAUSES_SHOWN],
            "more_causes": max(len(causes) - _CAUSES_SHOWN, 0),
            # What `chosen` counts, so that a confirmation can say so.
            "cause": chosen,
            "consumers": [chosen.consumer] if chosen else sorted({it.consumer for it in causes}),
            "filter": {
                "key": preview(self.filter.key),
                **{name: getattr(self.filter, name) for name in ("search", "kind", "since")},
            },
            **self.sums(cause),
            "lines": [line_of(*chunk(number)[place]) for number, place in places],
            "missing": self.missing_summary(),
        }

    def sums(self, cause: str | None) -> dict[str, int]:
        """Returns how many letters a cause has, and once all are known, what a replay of them would set going."""
        if not self.task.done():
            return {"chosen": sum(it.count for it in self._causes if cause in (None, it.id))}
        if cause not in self._sums:
            (row,) = self._select("count(*), count(parked), total(parked), total(overtaken)", cause)
            self._sums[cause] = dict(zip(("chosen", "holding", "parked", "overtaken"), map(int, row), strict=True))
        return self._sums[cause]

    def totals(self) -> dict[str, Any]:
        """Returns the counts of letters, of causes and of what is parked, for the page's frame and its overview."""
        causes, missing = self._count_causes(), self.missing
        times = [*(it.parked_since for it in causes), *(it.since for it in islice(missing, 1))]
        parked = {
            "keys": sum(it.parked_keys for it in causes) + len(missing),
            "messages": sum(it.parked for it in causes) + missing.parked,
            "since": min(filter(None, times), default=None),
        }
        counts = {
            "total": self.total,
            "causes": len(causes),
            "parked": parked if self.task.done() and not self.snapshot.parked_unknown else None,
        }
        return {**counts, "done": self.task.done(), "at": self.snapshot.at, "version": self.snapshot.version}

    def missing_summary(self) -> dict[str, Any]:
        """Returns the counts of what is parked behind letters that are not listed, and the oldest few keys."""
        return {
            "keys": len(self.missing),
            "parked": self.missing.parked,
            "consumers": sorted(self.missing.consumers),
            "oldest": [{**it._asdict(), "key": preview(it.key)} for it in islice(self.missing, _MISSING_SHOWN)],
        }

    def exactly(self, cause: str | None, *, holding: bool) -> Filter:
        """Returns the filter for the letters of a cause, or of all. With `holding`, only those that hold a key."""
        words = next((f"{it.error_type}: {it.message}" for it in self._causes if it.id == cause), None)
        letters = self._select("consumer, id", cause, "AND parked IS NOT NULL" * holding)
        return Filter.exactly(letters, replace(self.filter, cause=words).describe())

    def _select(self, columns: str, cause: str | None, rest: str = "") -> Iterable[Any]:
        where, values = ("cause = ?", [cause]) if cause else ("true", [])
        if cause and cause.startswith(VARIOUS):
            where = "various = ? AND cause NOT IN (SELECT value FROM json_each(?))"
            values.append(json.dumps([it.id for it in self._causes]))
        return self._database.execute(f"SELECT {columns} FROM letters WHERE {where} {rest}", values)

    def _count_causes(self) -> list[Cause]:
        """Returns the causes so far. Counting very many wordings is slow, so it gets a tenth of the time at most."""
        if not self.task.done() and (began := time.monotonic()) >= self._recount_at:
            self._causes = self._tally.causes()
            self._recount_at = began + 10 * (time.monotonic() - began)
        return self._causes

    async def _read(self) -> None:
        fault: str | None = CUT_SHORT
        chosen, is_whole = self.filter, self.filter == EVERYTHING
        try:
            async for number, entries in self.snapshot.chunks():
                rows = []
                for place, ((consumer, letter), key) in enumerate(entries):
                    if is_whole or (chosen.consumer in (None, consumer) and chosen.admits(consumer, letter)):
                        ids, at = self._tally.add(consumer, letter, key), letter.failure.failed_at
                        rows.append((consumer, letter.id, number, place, at, *ids, *_columns_of(key)))
                self._database.executemany("INSERT INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
                self.total += len(rows)
            await self._add_late_keys()
            self.missing = await MissingLetters.collect(
                it if chosen.consumer in (None, it.consumer) else None for it in self.snapshot.missing
            )
            self._causes = self._tally.causes()
            fault = self.snapshot.fault
        except sqlite3.Error as error:
            fault = disk_fault(error)
        finally:
            self.fault, self.ended_at = fault, time.time()

    async def _add_late_keys(self) -> None:
        """Counts what is held by the letters that were listed before the parked keys had been read."""
        late = self._database.execute("SELECT rowid, chunk, place FROM letters WHERE overtaken IS NULL")
        for number, rows in groupby(late, key=itemgetter(1)):
            entries, changes = self.snapshot.chunk(number), []
            for rowid, _, place in rows:
                (consumer, letter), key = entries[place]
                self._tally.add(consumer, letter, key, again=True)
                changes.append((*_columns_of(key), rowid))
            self._database.executemany("UPDATE letters SET parked = ?, overtaken = ? WHERE rowid = ?", changes)
            await asyncio.sleep(0)


def _columns_of(key: KeyState) -> tuple[int | None, int | None]:
    return key.parked if key.hold_id else None, int(key.overtaken) if key.known else None
