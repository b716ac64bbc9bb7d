"""Waiting for a turn at a consumer's dead letters."""

import asyncio
from collections.abc import Awaitable, Callable

from redrive.errors import BrokerUnreachable

_PATIENCE = 60.0
POLL = 0.1


async def wait_for_turn(claim: Callable[[], Awaitable[bool]], name: str) -> None:
    now = asyncio.get_running_loop().time
    deadline = now() + _PATIENCE
    while not await claim():
        if now() > deadline:
            raise BrokerUnreachable(
                f"Someone else has been busy with the dead letters of {name} for a minute. Try again when they finish."
            )
        await asyncio.sleep(POLL)
