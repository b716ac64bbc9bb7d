"""Keeps track of which lines the broker has confirmed, in memory that does not grow with the input."""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import Literal

from redrive.cli.terminal import count
from redrive.errors import PublishTimedOut

Outcome = Literal["published", "refused", "unknown"]

_WINDOW_MESSAGES = 20_000
_WINDOW_BYTES = 8 * 2**20
_LABELS: dict[Outcome, str] = {
    "published": "Published",
    "unknown": "Not confirmed, so possibly published",
    "refused": "Not published",
}


@dataclass(slots=True)
class _Run:
    """Lines in a row, blank ones aside, that share one confirmation or one outcome."""

    first: int
    last: int
    messages: int = 1
    size: int = 0


class Receipts:
    """The account of which lines the broker has confirmed, and which it has not."""

    def __init__(self) -> None:
        self.confirmed = 0
        # The first line that failed, and why.
        self.failure: tuple[int, BaseException] | None = None
        self._waiting: deque[tuple[asyncio.Future[None], _Run]] = deque()
        self._messages = self._size = 0
        self._runs: list[tuple[Outcome, _Run]] = []

    @property
    def full(self) -> bool:
        """Whether as much awaits confirmation as may."""
        return self._messages >= _WINDOW_MESSAGES or self._size >= _WINDOW_BYTES

    def expect(self, line: int, size: int, confirmation: asyncio.Future[None]) -> None:
        """Notes that a line has been sent, and awaits its confirmation."""
        self._messages += 1
        self._size += size
        if self._waiting and self._waiting[-1][0] is confirmation:
            run = self._waiting[-1][1]
            run.last, run.messages, run.size = line, run.messages + 1, run.size + size
        else:
            self._waiting.append((confirmation, _Run(line, line, size=size)))

    def collect(self) -> None:
        """Takes the confirmations that have arrived."""
        while self._waiting and self._waiting[0][0].done():
            self._take()

    async def make_room(self) -> None:
        """Waits until another line may be sent."""
        while self.full:
            await self._next()

    async def finish(self) -> None:
        """Waits for every confirmation. If this is cancelled, what is still outstanding counts as unknown."""
        try:
            while self._waiting:
                await self._next()
        finally:
            while self._waiting:
                self._take()

    def account(self, unsent_from: int | None) -> list[str]:
        """What became of each line. Those from `unsent_from` on never went to the broker."""
        lines = []
        for outcome, label in _LABELS.items():
            runs = [run for found, run in self._runs if found == outcome]
            parts = [_span(run) for run in runs]
            if outcome == "refused" and unsent_from is not None:
                joined = bool(runs) and runs[-1] is self._runs[-1][1]
                parts[len(parts) - joined :] = [f"line {runs[-1].first if joined else unsent_from} and all after it"]
            if outcome == "published":
                lines.append(f"{label}: {count(self.confirmed, 'message')}, from {', '.join(parts)}." if runs else "")
            elif parts:
                lines.append(f"{label}: {', '.join(parts)}.")
        return [line or "Published: nothing." for line in lines]

    def advice(self, unsent_from: int) -> str:
        """Returns the sentence that says how to carry on."""
        line = next((run.first for outcome, run in self._runs if outcome != "published"), unsent_from)
        again = sum(run.messages for outcome, run in self._runs if outcome == "published" and run.first > line)
        repeats = f" That would publish {count(again, 'later message')} a second time." if again else ""
        return f"To carry on, add --from-line {line}.{repeats}"

    async def _next(self) -> None:
        await asyncio.wait([self._waiting[0][0]])
        self.collect()

    def _take(self) -> None:
        confirmation, run = self._waiting.popleft()
        self._messages -= run.messages
        self._size -= run.size
        outcome: Outcome = "published"
        if not confirmation.done():
            outcome = "unknown"
        elif error := confirmation.exception():
            outcome = "unknown" if isinstance(error, PublishTimedOut) else "refused"
            self.failure = self.failure or (run.first, error)
        else:
            self.confirmed += run.messages
        if self._runs and self._runs[-1][0] == outcome:
            self._runs[-1][1].last = run.last
            self._runs[-1][1].messages += run.messages
        else:
            self._runs.append((outcome, run))


def _span(run: _Run) -> str:
    return f"line {run.first}" if run.first == run.last else f"lines {run.first}-{run.last}"
