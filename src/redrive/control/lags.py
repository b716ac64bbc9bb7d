"""Asks the broker for lag only when someone looks, and never keeps them waiting for long."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from redrive.brokers.port import Lag
from redrive.errors import BrokerUnreachable, ConfigError

_FRESH = 1.0
# Measuring a slow broker takes at most this share of the time.
_DUTY = 0.2
_TIMEOUT = 1.0
# Past this, no figure is better than the last one.
_STALE = 120.0


class LagMeter:
    """A cache of each consumer's lag, which is measured again when someone reads it."""

    def __init__(self, measure: Callable[[], Awaitable[dict[str, Lag]]]) -> None:
        # Why there are no figures, if the broker has said.
        self.fault: str | None = None
        self._measure = measure
        self._latest: dict[str, Lag] = {}
        self._measured_at = self._due = -math.inf
        self._task: asyncio.Task[None] | None = None

    async def read(self) -> dict[str, Lag]:
        """Returns the latest figures, after a short wait for new ones if they are due."""
        if time.monotonic() >= self._due and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._refresh())
            await asyncio.wait([self._task], timeout=_TIMEOUT)
        return self._latest if time.monotonic() - self._measured_at < _STALE else {}

    def close(self) -> None:
        """Cancels a measurement that is under way."""
        if self._task:
            self._task.cancel()

    async def _refresh(self) -> None:
        began = time.monotonic()
        try:
            self._latest, self.fault = await self._measure(), None
        except (BrokerUnreachable, ConfigError) as error:
            self._latest, self.fault = {}, str(error)
        self._measured_at = time.monotonic()
        self._due = began + max(_FRESH, (self._measured_at - began) / _DUTY)
