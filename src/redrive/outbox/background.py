"""Background work on a store, which outlives the store's failures and reports them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from redrive.errors import Unavailable
from redrive.outbox.errors import Contention, store_errors
from redrive.policy.backoff import Backoff
from redrive.telemetry.health import Health

_T = TypeVar("_T")
_BACKOFF = Backoff(0.05, max=2)
# Contention is reported only after this many tries.
_QUIET_TRIES = 5


async def keep_trying(
    health: Health,
    subject: str,
    action: Callable[[], Awaitable[_T]],
    despite: tuple[type[Exception], ...] = (Exception,),
) -> _T:
    """Repeats `action` until it works, and reports the errors in `despite` to `health` meanwhile."""
    task = asyncio.current_task()
    assert task
    tries, cancellations = 0, task.cancelling()
    while True:
        try:
            with store_errors():
                result = await action()
        except despite as error:
            # Firestore's client turns a cancellation into a ValueError if it comes as a transaction begins.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError from error
            tries += 1
            classified = isinstance(error, Contention | Unavailable)
            if tries > _QUIET_TRIES or not isinstance(error, Contention):
                cause = error if classified else f"{type(error).__name__}: {error}"
                health.report(subject, f"{subject} is held up, and keeps trying. {cause}", "notice")
            await asyncio.sleep(_BACKOFF.delay(tries))
        else:
            health.clear(subject)
            return result


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the jobs as tasks during the block. It then cancels them, and raises any error that they met."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
