"""Waits for a batch of publishes."""

import asyncio
from collections.abc import Sequence


async def all_confirmed(publishes: Sequence[asyncio.Future[None]]) -> None:
    """Unlike `gather`, this adds no callback to each, and cancels none."""
    for publish in reversed(publishes):
        if not publish.done():
            await asyncio.wait([publish])
    if errors := [error for publish in publishes if (error := publish.exception())]:
        raise errors[0]
