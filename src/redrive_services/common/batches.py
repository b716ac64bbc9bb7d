"""Calls that share their work, as in group commit: those that arrive during one batch make up the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from redrive import Unavailable
from redrive.outbox import BadData

T = TypeVar("T")
R = TypeVar("R")


class Batches(Generic[T, R]):
    """A queue whose items are handed to `work` in batches.

    `work` returns a result or an error for each item, or `None` if there is nothing to return. An error that it raises
    goes to every item. After `BadData`, with which it must have changed nothing, each item is tried alone.

    If a whole batch meets an outage, the items still queued fail with it, so that a stalled store builds up no queue.
    """

    def __init__(
        self, work: Callable[[list[T]], Awaitable[Sequence[R | Exception] | None]], largest: int = 256
    ) -> None:
        self._work, self._largest = work, largest
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._worker: asyncio.Task[None] | None = None

    def submit(self, item: T) -> asyncio.Future[R]:
        """Queues an item, and returns the future of its result."""
        done: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, done))
        self._worker = self._worker or asyncio.create_task(self._run_all())
        return done

    async def drain(self) -> None:
        """Waits until every queued item has its result."""
        if self._worker:
            await self._worker

    async def _run_all(self) -> None:
        while self._waiting:
            present = len(self._waiting)
            outcomes = await self._outcomes([item for item, _ in self._waiting[: self._largest]])
            if all(isinstance(outcome, Unavailable) for outcome in outcomes):
                outcomes = [outcomes[0]] * present
            answered, self._waiting = self._waiting[: len(outcomes)], self._waiting[len(outcomes) :]
            for (_, done), outcome in zip(answered, outcomes, strict=True):
                if done.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    done.set_exception(outcome)
                else:
                    done.set_result(outcome)
        self._worker = None

    async def _outcomes(self, items: list[T]) -> Sequence[Any]:
        try:
            return await self._work(items) or [None] * len(items)
        except Exception as error:
            if not isinstance(error, BadData) or len(items) == 1:
                return [error] * len(items)
        return [(await self._outcomes([item]))[0] for item in items]
