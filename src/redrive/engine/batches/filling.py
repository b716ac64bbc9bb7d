"""Says when the waiting messages make a batch: by their count, their bytes or their wait."""

import asyncio
from collections.abc import Callable

from redrive.batch import Batch
from redrive.engine.lookahead import LookAhead
from redrive.engine.scheduler import Scheduler


class Filling:
    """The wait for one batch to fill, during which its messages stay in the scheduler's queues.

    `wake` is called when the wait is over.
    """

    def __init__(self, batch: Batch, scheduler: Scheduler, look_ahead: LookAhead, wake: Callable[[], None]) -> None:
        self._batch = batch
        self._scheduler = scheduler
        self._look_ahead = look_ahead
        self._wake = wake
        self._timer: asyncio.TimerHandle | None = None
        self._has_waited = False

    def is_done(self) -> bool:
        """Whether a batch should start now. Ask only when some message could."""
        batch = self._batch
        if self._has_waited or not batch.wait or self._scheduler.is_in_trouble or self._look_ahead.full:
            return True
        if self._scheduler.can_fill(batch.size, batch.max_bytes):
            return True
        self._timer = self._timer or asyncio.get_running_loop().call_later(batch.wait, self._end_wait)
        return False

    def reset(self) -> None:
        """A batch has started, so the next has a wait of its own."""
        if self._timer:
            self._timer.cancel()
        self._timer, self._has_waited = None, False

    def _end_wait(self) -> None:
        self._has_waited = True
        self._wake()
