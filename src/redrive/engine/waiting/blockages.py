"""Says so when a failing key's backlog fills the look-ahead, and so holds up its whole shard."""

import asyncio
from typing import TYPE_CHECKING

from redrive.telemetry.health import Health

if TYPE_CHECKING:
    from redrive.engine.engine import Engine

_INTERVAL = 1.0


class Blockages:
    def __init__(self, engine: "Engine", health: Health) -> None:
        self._engine = engine
        self._health = health
        self._subject = f"The full look-ahead of {engine.consumer.name}"
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """Keeps looking until no shard is paused."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(_INTERVAL, self._check)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        self._timer = None
        lanes, paused = self._engine.lanes, self._engine.look_ahead.paused
        blockers = [held for held in self._engine.recovery.holds if held.shard in paused and lanes.queued_behind(held)]
        if not blockers:
            self._health.clear(self._subject)
        elif not self._engine.outages.down:  # An outage has its own report.
            worst = max(blockers, key=lanes.queued_behind)
            text = (
                f"{worst.shard} is held up: its look-ahead is full, with {lanes.queued_behind(worst)} "
                f"messages queued behind {worst}, which is failing. Raise max_messages and max_bytes."
            )
            self._health.report(self._subject, text, "notice")
        if paused:
            self.watch()
