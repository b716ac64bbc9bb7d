"""Waits for something to happen, for long enough that a busy machine cannot fail a scenario."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from redrive.runtime import Runtime

DEADLINE = 90
# How early a wait may seem to end, since timers and brokers count in milliseconds.
ROUNDING = 0.005


async def until(condition: Callable[..., object], seconds: float = DEADLINE) -> None:
    """Returns once the condition is true."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition did not come true in time."
        await asyncio.sleep(0.02)


async def eventually(condition: Callable[[], Awaitable[object]]) -> None:
    """As `until`, for a condition that asks the broker."""
    async with asyncio.timeout(DEADLINE):
        while not await condition():
            await asyncio.sleep(0.1)


def reports(runtime: Runtime, words: str) -> bool:
    """Whether one of the app's problems has these words."""
    return any(words in problem for problem in runtime.problems())
