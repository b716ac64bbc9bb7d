"""What the demo shows: its progress, what happens on the way, and the ledger."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from redrive.brokers.records import Letter
from redrive.cli.commands.demo.ledger import Ledger
from redrive.cli.commands.demo.payments import Payments
from redrive.cli.terminal import count, numbers, out, table
from redrive.runtime import Runtime
from redrive.telemetry import events
from redrive.telemetry.logs import printable
from redrive.values import spell_duration, spell_tries

_FRAME = 0.1
_PLAIN_INTERVAL = 1.0
_BAR = 50


class Screen:
    """The demo's running commentary and progress bar."""

    def __init__(self, runtime: Runtime, payments: Payments, total: int) -> None:
        self._runtime = runtime
        self._payments = payments
        self._total = total
        self._began = time.monotonic()
        self._counts: Counter[str] = Counter()
        self._was_down = False
        runtime.listeners[:] = [self._hear]

    async def show(self) -> None:
        """Keeps the screen up to date until it is cancelled."""
        if not out.is_terminal:
            while True:
                for _ in range(round(_PLAIN_INTERVAL / _FRAME)):
                    await self._next_frame()
                self.tell(self._tally())
        with Live(console=out, auto_refresh=False, transient=True) as live:
            while True:
                live.update(self._frame(), refresh=True)
                await self._next_frame()

    async def _next_frame(self) -> None:
        await asyncio.sleep(_FRAME)
        self._notice_outage()

    def _notice_outage(self) -> None:
        if self._payments.down != self._was_down:
            self._was_down = not self._was_down
            calls = count(self._payments.calls_while_down, "call")
            self.tell("Payments goes down." if self._was_down else f"Payments is back. It got {calls} while down.")

    def _hear(self, event: events.Event) -> None:
        self._notice_outage()
        match event:
            case events.RetryScheduled():
                self._counts["retries"] += 1
            case events.Recovered() if not self._counts["recovered"]:
                self._counts["recovered"] += 1
                self.tell(f"An order succeeds after {spell_tries(event.tries)}. Only its own customer waited.")
            case events.GaveUp():
                self._counts[event.outcome] += 1
                if self._counts[event.outcome] == 1:
                    fate = "set aside as invalid" if event.outcome == "invalid" else "dead-lettered"
                    self.tell(f"A bad order is {fate} after {spell_tries(event.tries)}. Its customer waits.")
            case events.ProblemBegan():
                self.tell("The consumer pauses, and probes with one order at a time." if self._paused else event.text)
            case events.ProblemEnded():
                ended = "The consumer resumes by itself" if "pause" in event.subject else f"{event.subject} is over"
                self.tell(f"{ended} after {spell_duration(event.lasted)}.")

    @property
    def _paused(self) -> bool:
        return any(engine.status.in_outage for engine in self._runtime.engines)

    def tell(self, text: str) -> None:
        """Prints a line of commentary, with the time since the start."""
        out.print(Text.assemble((f"{time.monotonic() - self._began:5.1f} s  ", "dim"), printable(text)))

    def _tally(self) -> str:
        counts = self._counts
        return (
            f"{len(self._payments.charged):,} handled, {counts['invalid']} invalid, "
            f"{counts['error']} dead-lettered, {counts['retries']:,} retries"
        )

    def _frame(self) -> RenderableType:
        settled = len(self._payments.charged) + self._counts["invalid"]
        bar = table("", "")
        bar.show_header = False
        bar.add_row(ProgressBar(self._total, settled, width=_BAR), f"{settled:,} of {self._total:,}")
        payments = ("down", "bold red") if self._payments.down else ("flaky", "green")
        consumer = ("paused", "bold yellow") if self._paused else ("running", "green")
        state = Text.assemble("payments: ", payments, "   consumer: ", consumer)
        return Group(Text(), bar, Text(self._tally()), state)


def print_ledger(ledger: Ledger, letters: Sequence[Letter]) -> None:
    """Prints the ledger's counts, and its sum if it balances."""
    causes = {letter.kind: f"{letter.failure.error_type}: {letter.failure.error_message}" for letter in letters}
    grid = table("Ledger", numbers(""), "")
    rows = [
        ("published", ledger.published, ""),
        ("handled", ledger.handled, "by the payment service's own books"),
        ("invalid", ledger.invalid, causes.get("invalid", "")),
        ("dead-lettered", ledger.dead_lettered, causes.get("error", "")),
        ("replayed", ledger.replayed, "among those handled"),
        ("caught up", ledger.caught_up, "parked behind those, and charged after them"),
        ("lost", ledger.lost, ""),
        ("out of order", ledger.out_of_order, ""),
        ("charged twice", ledger.repeated, ""),
        ("wrongly set aside", ledger.wrongly_set_aside, ""),
    ]
    for name, number, comment in rows:
        grid.add_row(name, f"{number:,}", Text(printable(comment), "dim"))
    out.print(Group(Text(), grid, Text()))
    if ledger.balances:
        sums = f"{ledger.handled:,} handled + {ledger.invalid} invalid + {ledger.dead_lettered} dead-lettered"
        out.print(Text.assemble(("It balances: ", "bold green"), f"{ledger.published:,} published = {sums}."))
