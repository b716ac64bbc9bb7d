"""Asks the broker for lag only when someone looks, and never keeps them waiting for long."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from redrive.brokers.port import Lag
from redrive.errors import BrokerUnreachable, ConfigError

# Measuring a slow broker takes at most this share of the time.
_DUTY = 0.2
_TIMEOUT = 1.0
# Past this, no figure is better than the last one.
_STALE = 120.0


class LagMeter:
    """A cache of each consumer's lag, which is measured again when someone reads it, at most once an `interval`."""

    def __init__(self, measure: Callable[[], Awaitable[dict[str, Lag]]], interval: float = 1.0) -> None:
        # Why there are no figures, if the broker has said.
        self.error: BrokerUnreachable | ConfigError | None = None
        self._measure = measure
        self._interval = interval
        self._latest: dict[str, Lag] = {}
        self._asked_at = self._measured_at = self._due = -math.inf
        self._task: asyncio.Task[None] | None = None

    @property
    def latest(self) -> dict[str, Lag]:
        """The latest figures, unless they are too old."""
        return self._latest if time.monotonic() - self._measured_at < _STALE else {}

    @property
    def waited(self) -> float:
        """The seconds for which the broker has left the present question unanswered."""
        return time.monotonic() - self._asked_at if self._task and not self._task.done() else 0.0

    def refresh(self) -> asyncio.Task[None] | None:
        """Begins to measure, if that is due, and returns the task that does."""
        if time.monotonic() < self._due or (self._task and not self._task.done()):
            return None
        self._asked_at, self._task = time.monotonic(), asyncio.create_task(self._measure_now())
        return self._task

    async def read(self) -> dict[str, Lag]:
        """Returns the latest figures, after a short wait for new ones if they are due."""
        if task := self.refresh():
            await asyncio.wait([task], timeout=_TIMEOUT)
        return self.latest

    def close(self) -> None:
        """Cancels a measurement that is under way."""
        if self._task:
            self._task.cancel()

    async def _measure_now(self) -> None:
        try:
            self._latest, self.error = await self._measure(), None
        except (BrokerUnreachable, ConfigError) as error:
            self._latest, self.error = {}, error
        self._measured_at = time.monotonic()
        # A failure is slow because the broker is down, and its return should be seen at once.
        spent = 0.0 if self.error else self._measured_at - self._asked_at
        self._due = self._asked_at + max(self._interval, spent / _DUTY)
