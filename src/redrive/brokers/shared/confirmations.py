"""Helpers for the futures that confirm a publish."""

import asyncio
from collections.abc import Sequence


async def outcomes(publishes: Sequence[asyncio.Future[None]]) -> list[BaseException | None]:
    """Waits for all, and returns each one's error. Unlike `gather`, it adds no callback to each and cancels none."""
    for publish in reversed(publishes):
        if not publish.done():
            await asyncio.wait([publish])
    return [publish.exception() for publish in publishes]


async def all_confirmed(publishes: Sequence[asyncio.Future[None]]) -> None:
    """Waits for all, and raises the first error."""
    if error := next(filter(None, await outcomes(publishes)), None):
        raise error


def failed(error: Exception, confirmation: asyncio.Future[None] | None = None) -> asyncio.Future[None]:
    """Fails the confirmation unless it has ended, or makes one that has failed."""
    confirmation = confirmation or asyncio.get_running_loop().create_future()
    if not confirmation.done():
        confirmation.set_exception(error)
        confirmation.exception()  # Its callers may all have gone, which asyncio need not log.
    return confirmation
