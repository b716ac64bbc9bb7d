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

from redrive.deadletters import DeadLetters, Filter, Found
from redrive.deadletters.causes import Tally, cause_ids
from redrive.errors import BrokerUnreachable, ConfigError, PublishError
from redrive.telemetry.redact import scrub

TROUBLES = (BrokerUnreachable, ConfigError, PublishError)
_KEPT = 2
_PREVIEW = 100


class Line(Struct, gc=False):
    id: str
    consumer: str
    at: float | None
    key: str | None
    body: str | None
    error: str


class Survey:
    def __init__(self, office: DeadLetters, chosen: Filter) -> None:
        self.id = secrets.token_hex(6)
        self.fault: str | None = None
        self._filter = chosen
        self._lines: list[Line] = []
        self._by_cause: defaultdict[str, list[Line]] = defaultdict(list)
        self._tally = Tally()
        self._took = 0.0
        self.task = asyncio.create_task(self._read(office, chosen))

    def lines(self, cause: str | None) -> list[Line]:
        return self._by_cause.get(cause, []) if cause else self._lines

    def page(self, cause: str | None, start: int, count: int) -> dict[str, Any]:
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
            "lines": lines[start : start + count],
        }

    async def _read(self, office: DeadLetters, chosen: Filter) -> None:
        began = time.monotonic()
        # Until the end is reached, so that part of the letters is never taken for all of them.
        fault: str | None = "The reading was cut short. The console's terminal may say why."
        try:
            async with aclosing(office.browse(chosen)) as batches:
                async for batch in batches:
                    for found in batch:
                        self._tally.add(*found)
                        self._lines.append(line := _line(found))
                        for cause in {*cause_ids(*found)}:
                            self._by_cause[cause].append(line)
            for lines in (self._lines, *self._by_cause.values()):
                lines.reverse()
                lines.sort(key=lambda line: -(line.at or 0))
            fault = None
        except TROUBLES as error:
            fault = scrub(str(error))
        finally:
            self.fault, self._took = fault, time.monotonic() - began


class Surveys:
    def __init__(self, office: DeadLetters) -> None:
        self._office = office
        self._surveys: dict[str, Survey] = {}

    def begin(self, chosen: Filter, replaces: str | None) -> Survey:
        for old in [replaces, *list(self._surveys)[: 1 - _KEPT]]:
            if survey := self._surveys.pop(old or "", None):
                survey.task.cancel()
        survey = Survey(self._office, chosen)
        self._surveys[survey.id] = survey
        return survey

    def get(self, id: str) -> Survey | None:
        return self._surveys.get(id)

    async def close(self) -> None:
        for survey in self._surveys.values():
            survey.task.cancel()
        await asyncio.gather(*(survey.task for survey in self._surveys.values()), return_exceptions=True)


def _line(found: Found) -> Line:
    consumer, letter = found
    failure = letter.failure
    error = sys.intern((failure.error_message or failure.error_type)[:_PREVIEW])
    key, body = _preview(letter.key), _preview(letter.body)
    return Line(letter.id, consumer, failure.failed_at, key, body, error)


def _preview(value: bytes | None) -> str | None:
    return None if value is None else value[:_PREVIEW].decode(errors="backslashreplace")[:_PREVIEW]
