"""Group commit: the writes that arrive while one batch is being stored make up the next."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from redrive.outbox import BadData, store_errors

T = TypeVar("T")
_LARGEST = 256


class Batches(Generic[T]):
    """`store` writes all its items, or none."""

    def __init__(self, store: Callable[[list[T]], Awaitable[object]]) -> None:
        self._store = store
        self._waiting: list[tuple[T, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    def write(self, item: T) -> asyncio.Future[None]:
        written: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, written))
        self._writer = self._writer or asyncio.create_task(self._write_all())
        return written

    async def _write_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_LARGEST], self._waiting[_LARGEST:]
            await self._commit(batch)
        self._writer = None

    async def _commit(self, batch: list[tuple[T, asyncio.Future[None]]]) -> None:
        try:
            with store_errors():
                await self._store([item for item, _ in batch])
        except Exception as error:
            for item, written in batch:
                if isinstance(error, BadData) and len(batch) > 1:
                    await self._commit([(item, written)])  # One bad item must not take its neighbours with it.
                elif not written.done():
                    written.set_exception(error)
        else:
            for _, written in batch:
                if not written.done():
                    written.set_result(None)
