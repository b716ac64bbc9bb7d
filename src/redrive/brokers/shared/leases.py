"""Waits for something that only one process may hold at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from redrive.errors import BrokerUnreachable

POLL_INTERVAL = 0.1
_TIMEOUT = 60.0

_Held = TypeVar("_Held")


async def wait_to_acquire(acquire: Callable[[], Awaitable[_Held | None]], what: str) -> _Held:
    """Calls `acquire` until it returns something true, for up to a minute. `what` names the thing for the error."""
    now = asyncio.get_running_loop().time
    deadline = now() + _TIMEOUT
    while not (held := await acquire()):
        if now() > deadline:
            raise BrokerUnreachable(f"Someone else has been busy with {what} for a minute. Try again when they finish.")
        await asyncio.sleep(POLL_INTERVAL)
    return held
