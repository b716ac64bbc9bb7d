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

T = TypeVar("T")
_Change = Callable[[sqlite3.Connection], Any]
_Outcome = tuple[Any, Exception | None]

_LOCK_WAIT = 10.0
_LARGEST_BATCH = 1000


class Sqlite:
    def __init__(self, reader: sqlite3.Connection, writer: sqlite3.Connection, thread: ThreadPoolExecutor) -> None:
        self._reader, self._writer, self._thread = reader, writer, thread
        self._waiting: list[tuple[_Change, asyncio.Future[Any]]] = []
        self._flusher: asyncio.Task[None] | None = None

    def read(self, query: str, *values: object) -> list[Any]:
        """Committed rows. It never waits for a writer, but it runs on the event loop: keep to indexed queries."""
        try:
            return self._reader.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise Unavailable(f"SQLite could not read: {error}") from error

    async def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `change` on the writing thread, all or nothing, and returns its result once that is on disk."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, done))
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
        return await done

    async def execute(self, statement: str, *values: object) -> list[Any]:
        """`write` for one statement. Returns its RETURNING rows."""
        return await self.write(lambda connection: connection.execute(statement, values).fetchall())

    async def drain(self) -> None:
        if self._flusher:
            await self._flusher

    async def _flush(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_LARGEST_BATCH], self._waiting[_LARGEST_BATCH:]
            changes = [change for change, _ in batch]
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, changes)
            for (_, done), (result, error) in zip(batch, outcomes, strict=True):
                if done.cancelled():
                    continue
                if error is None:
                    done.set_result(result)
                else:
                    done.set_exception(error)
        self._flusher = None

    def _commit(self, changes: list[_Change]) -> list[_Outcome]:
        try:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return [self._attempt(change) for change in changes]
        except sqlite3.Error as error:
            return [(None, Unavailable(f"SQLite could not write: {error}")) for _ in changes]

    def _attempt(self, change: _Change) -> _Outcome:
        self._writer.execute("SAVEPOINT change")
        outcome: _Outcome
        try:
            outcome = change(self._writer), None
        except Exception as error:
            if not self._writer.in_transaction and isinstance(error, sqlite3.Error):
                raise  # A full disk, say, has undone the whole batch.
            outcome = None, error
            self._writer.execute("ROLLBACK TO change")
        self._writer.execute("RELEASE change")
        return outcome


@asynccontextmanager
async def open_sqlite(path: Path, owner: str, migrations: Sequence[Sequence[str]]) -> AsyncIterator[Sqlite]:
    """Each migration is a list of statements. Their count is the version of `owner`'s tables, so only append."""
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
    return sqlite3.connect(path, timeout=_LOCK_WAIT, isolation_level=None, check_same_thread=False)


def _use_wal(connection: sqlite3.Connection) -> None:
    # This statement does not wait for its lock, which another instance holds if both meet a new file.
    deadline = time.monotonic() + _LOCK_WAIT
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
        with writer:
            writer.execute("BEGIN IMMEDIATE")
            # A table, not `user_version`, so that services and the broker can share a file.
            writer.execute(
                "CREATE TABLE IF NOT EXISTS store_versions (owner TEXT PRIMARY KEY, version INTEGER NOT NULL)"
            )
            (version,) = writer.execute("SELECT version FROM store_versions WHERE owner = ?", (owner,)).fetchone() or (
                0,
            )
            if version > len(migrations):
                raise ConfigError(
                    f"The store {path} was written by a newer redrive (format {version}). Upgrade redrive."
                )
            for migration in migrations[version:]:
                for statement in migration:
                    writer.execute(statement)
            writer.execute("INSERT OR REPLACE INTO store_versions VALUES (?, ?)", (owner, len(migrations)))
    except BaseException:
        writer.close()
        raise
    return writer
