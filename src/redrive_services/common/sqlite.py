"""A SQLite file for async code. Writes that arrive together share one commit, and reads do not leave the loop."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, TypeVar

from redrive import ConfigError, Unavailable
from redrive_services.common.batches import Batches
from redrive_services.common.versions import VERSIONS, refuse_newer

T = TypeVar("T")
_Change = Callable[[sqlite3.Connection], Any]

_LOCK_TIMEOUT = 10.0
_LARGEST_BATCH = 1000
# The cache holds the upper B-tree pages of a few million rows, and all that one batch changes.
_CACHE_KIB = 8192


class Sqlite:
    """An open SQLite file, with a connection for reading and a thread for writing."""

    def __init__(self, reader: sqlite3.Connection, writer: sqlite3.Connection, thread: ThreadPoolExecutor) -> None:
        self._reader, self._writer = reader, writer
        loop = asyncio.get_running_loop()
        self._writes = Batches[_Change, Any](
            lambda batch: loop.run_in_executor(thread, self._commit, batch), _LARGEST_BATCH
        )

    def read(self, query: str, *values: object) -> list[Any]:
        """Returns committed rows.

        It never waits for a writer, but it runs on the event loop: keep to indexed queries.
        """
        try:
            return self._reader.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise Unavailable(f"SQLite could not read: {error}") from error

    async def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `change` on the writing thread, all or nothing, and returns its result once that is on disk."""
        result: T = await self._writes.submit(change)
        return result

    async def execute(self, statement: str, *values: object) -> list[Any]:
        """Writes with one statement, and returns its RETURNING rows."""
        return await self.write(lambda connection: connection.execute(statement, values).fetchall())

    async def drain(self) -> None:
        """Waits until every queued write has ended."""
        await self._writes.drain()

    def _commit(self, changes: list[_Change]) -> list[object]:
        try:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return [self._attempt(change) for change in changes]
        except sqlite3.Error as error:
            return [Unavailable(f"SQLite could not write: {error}") for _ in changes]

    def _attempt(self, change: _Change) -> object:
        self._writer.execute("SAVEPOINT change")
        try:
            outcome = change(self._writer)
        except Exception as error:
            if not self._writer.in_transaction and isinstance(error, sqlite3.Error):
                raise  # A full disk, say, has undone the whole batch.
            outcome = error
            self._writer.execute("ROLLBACK TO change")
        self._writer.execute("RELEASE change")
        return outcome


@asynccontextmanager
async def open_sqlite(path: Path, owner: str, migrations: Sequence[Sequence[str]]) -> AsyncIterator[Sqlite]:
    """Opens a file, and brings `owner`'s tables up to date.

    Each migration is a list of statements. Their count is the tables' version, so only append to them.
    """
    try:
        writer = await asyncio.to_thread(_prepare, path, owner, migrations)
    except sqlite3.Error as error:
        raise ConfigError(f"Cannot open the store {path}: {error}. Check the path and its folder.") from None
    with closing(writer), closing(_connect(path)) as reader, ThreadPoolExecutor(1, "sqlite-store") as thread:
        reader.execute("PRAGMA query_only = ON")
        database = Sqlite(reader, writer, thread)
        try:
            yield database
        finally:
            await database.drain()


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    return connection


def _use_wal(connection: sqlite3.Connection) -> None:
    # This statement does not wait for its lock, which another instance holds if both meet a new file.
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _prepare(path: Path, owner: str, migrations: Sequence[Sequence[str]]) -> sqlite3.Connection:
    writer = _connect(path)
    try:
        _use_wal(writer)
        writer.execute("PRAGMA synchronous = FULL")
        writer.execute("PRAGMA temp_store = MEMORY")
        with writer:
            writer.execute("BEGIN IMMEDIATE")
            writer.execute(VERSIONS)
            known = writer.execute("SELECT version FROM store_versions WHERE owner = ?", (owner,)).fetchone()
            version = known[0] if known else 0
            refuse_newer(f"The store {path}", version, len(migrations))
            for migration in migrations[version:]:
                for statement in migration:
                    writer.execute(statement)
            writer.execute("INSERT OR REPLACE INTO store_versions VALUES (?, ?)", (owner, len(migrations)))
    except BaseException:
        writer.close()
        raise
    return writer
