"""Says so when a failing key's backlog fills the look-ahead, and so holds up its whole shard."""

import asyncio

from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.scheduler import Scheduler
from redrive.telemetry.health import Health

_INTERVAL = 1.0


class Blockages:
    """A check for shards that a failing key holds up. It runs once a second while any shard is paused."""

    def __init__(
        self, name: str, health: Health, look_ahead: LookAhead, scheduler: Scheduler, outages: Outages
    ) -> None:
        self._health = health
        self._look_ahead = look_ahead
        self._scheduler = scheduler
        self._outages = outages
        self._subject = f"The full look-ahead of {name}"
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """Keeps looking until no shard is paused."""
        if self._look_ahead.paused and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_INTERVAL, self._check)

    def close(self) -> None:
        """Stops the timer."""
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        self._timer = None
        queued_behind, paused = self._scheduler.queued_behind, self._look_ahead.paused
        blockers = [held for held in self._scheduler.held if held.shard in paused and queued_behind(held)]
        if not blockers:
            self._health.clear(self._subject)
        elif not self._outages.down:  # An outage has its own report.
            worst = max(blockers, key=queued_behind)
            text = (
                f"{worst.shard} is held up: its look-ahead is full, with {queued_behind(worst)} "
                f"messages queued behind {worst}, which is failing. Raise max_messages and max_bytes."
            )
            self._health.report(self._subject, text, "notice")
        self.watch()
