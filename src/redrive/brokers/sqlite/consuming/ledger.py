"""What one member has leased, passed over, learnt and finished, written in batches and in order."""

import asyncio
import sqlite3
from collections.abc import Callable

from redrive.brokers.records import Tries
from redrive.brokers.sqlite.database import Database, as_json

# How long a change waits for company when nobody is waiting for it.
_LINGER = 0.01


class Changes:
    def __init__(self) -> None:
        self.leased: list[int] = []
        self.parked: list[int] = []
        self.remembered: dict[int, tuple[int, Tries, bool]] = {}
        self.settled: list[int] = []
        self.released: list[int] = []
        self.written = asyncio.Event()


class Ledger:
    """Once a write is refused, `failed` is told why and nothing more is written."""

    def __init__(self, database: Database, queue: int, member: int, failed: Callable[[Exception], None]) -> None:
        self._database = database
        self._owner = (queue, member)
        self._failed = failed
        self._next: Changes | None = None
        self._writing: Changes | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._wanted = asyncio.Event()
        self._writer = asyncio.create_task(self._write_all())

    @property
    def changes(self) -> Changes:
        """The next batch, to add to."""
        if self._next is None:
            self._next = Changes()
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._wanted.set)
        return self._next

    async def flush(self) -> None:
        if self._next:
            self._wanted.set()
        if (last := self._next or self._writing) and not self._writer.done():
            await last.written.wait()

    def close(self) -> None:
        self._writer.cancel()

    async def _write_all(self) -> None:
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                if self._timer:
                    self._timer.cancel()
                self._writing, self._next = self._next, None
                if self._writing:
                    await self._database.persist(self._write, self._writing)
                    self._writing.written.set()
                    self._writing = None
        except Exception as error:
            self._failed(error)
        finally:
            for changes in filter(None, (self._writing, self._next)):
                changes.written.set()

    def _write(self, connection: sqlite3.Connection, changes: Changes) -> None:
        lists = (changes.leased, changes.parked, [*changes.remembered.values()], changes.settled, changes.released)
        connection.execute(
            "INSERT INTO redrive_record VALUES (?, ?, ?, ?, ?, ?, ?)", (*self._owner, *map(as_json, lists))
        )
