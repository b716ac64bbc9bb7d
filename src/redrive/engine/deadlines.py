"""Times handlers out. Equal time-outs expire in order, so one timer serves every worker."""

import asyncio
from collections.abc import Callable

from redrive.engine.timers import RESOLUTION, SLACK
from redrive.engine.tries import Try
from redrive.engine.workers import Workers

# Time for a cancelled handler to clean up, however short its time-out.
_LEAST_TIME_TO_UNWIND = 1.0


class Deadlines:
    """Interrupts a try after `timeout`. One that is still running after a further `timeout` is stuck."""

    def __init__(
        self, workers: Workers, timeout: float | None, now: Callable[[], float], on_stuck: Callable[[Try], None]
    ) -> None:
        self._workers = workers
        self._timeout = timeout or 0.0
        self._now = now
        self._on_stuck = on_stuck
        self._interrupted_at: dict[Try, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """Call before waking a worker. The timer lapses when all of them are idle."""
        if self._timeout and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._timeout, self._check)

    def close(self) -> None:
        """Stops the timer for good."""
        self._timeout = 0.0
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        now = self._now() + SLACK
        next_check = now + self._timeout
        interrupted_at, self._interrupted_at = self._interrupted_at, {}
        for attempt in self._workers.running():
            deadline = attempt.began + self._timeout
            if now >= deadline and not attempt.stuck:
                # This counts from the interruption, since a stalled loop must not make every handler look stuck.
                late = self._interrupted_at[attempt] = interrupted_at.get(attempt, now)
                attempt.interrupt("timeout")
                deadline = late + (self._timeout if attempt.on_thread else max(self._timeout, _LEAST_TIME_TO_UNWIND))
                if now >= deadline:
                    attempt.stuck = True
                    self._on_stuck(attempt)
            if deadline > now:
                next_check = min(next_check, deadline)
        wait = max(next_check - self._now(), RESOLUTION)
        self._timer = asyncio.get_running_loop().call_later(wait, self._check) if self._workers.any_awake else None
