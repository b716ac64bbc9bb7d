"""Writes what one member has leased, deferred, annotated and settled, in batches and in order."""

import asyncio
from collections.abc import Callable
from itertools import count

from redrive.brokers.sql.database import Database
from redrive.brokers.sql.operations import Changes, Holder

# How long a change waits for others to join it when nobody is waiting for it.
_LINGER = 0.01


class ChangeWriter:
    """Once a write is refused it writes no more, and calls `on_refusal` with the error, or `None` if evicted."""

    def __init__(self, database: Database, holder: Holder, on_refusal: Callable[[Exception | None], None]) -> None:
        self._database = database
        self._holder = holder
        self._on_refusal = on_refusal
        self._numbers = count(1)
        self._next: Changes | None = None
        self._next_written = asyncio.Event()
        self._last_written = asyncio.Event()
        self._last_written.set()
        self._timer: asyncio.TimerHandle | None = None
        self._wanted = asyncio.Event()
        self._task = asyncio.create_task(self._write_all())

    @property
    def changes(self) -> Changes:
        """The next batch, to add to."""
        if self._next is None:
            self._next = Changes(next(self._numbers))
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._wanted.set)
        return self._next

    async def flush(self) -> None:
        """Returns once all changes so far are written, or never will be."""
        if self._next:
            self._wanted.set()
        await (self._next_written if self._next else self._last_written).wait()

    def close(self) -> None:
        """Drops what is not yet written."""
        self._task.cancel()
        self._next_written.set()
        self._last_written.set()

    async def _write_all(self) -> None:
        refusal = None
        try:
            while await self._wanted.wait():
                self._wanted.clear()
                if self._timer:
                    self._timer.cancel()
                if changes := self._next:
                    self._next, self._last_written, self._next_written = None, self._next_written, asyncio.Event()
                    if not await self._database.retrying(self._database.save, self._holder, changes):
                        break
                    self._last_written.set()
        except Exception as error:
            refusal = error
        self._on_refusal(refusal)
        self.close()
