"""The connection, the one thread that uses it, and what happens when the file cannot be written."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from redrive.brokers.sqlite import schema
from redrive.brokers.sqlite.procedures import PROCEDURES
from redrive.brokers.sqlite.settings import Settings
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

T = TypeVar("T")

_SUBJECT = "SQLite file"
_LOCK_WAIT = 2.0
_RETRY_WAIT = 0.25
# Longer than a failing write takes to fail again, so that one outage is reported once.
_CALM = _LOCK_WAIT + 2 * _RETRY_WAIT

_LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_NO_SPACE = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def is_locked(error: sqlite3.Error) -> bool:
    return _code(error) in _LOCKED


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    # A deferred transaction that goes on to write does not wait for the lock; it fails.
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


class Database:
    def __init__(self, settings: Settings, health: Health, *, declare: bool) -> None:
        self.path = settings.path
        self._retention = settings.options.retention
        self._health = health
        self._declare = declare
        self._thread = ThreadPoolExecutor(1, "redrive-sqlite")
        self._connection: sqlite3.Connection
        self._failed_at = -math.inf
        self._recovery: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await asyncio.wrap_future(self._thread.submit(self._connect))
        except BaseException as error:
            self._thread.shutdown(wait=False)
            if not isinstance(error, sqlite3.Error):
                raise
            kind = BrokerUnreachable if _code(error) in _LOCKED | _NO_SPACE else ConfigError
            raise kind(self.explain(error)) from error

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
        with suppress(sqlite3.Error):
            await self.run(sqlite3.Connection.close)
        self._thread.shutdown(wait=False)

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        """Calls `work(connection, *args)` on the database's thread."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._connection, *args)

    async def persist(self, work: Callable[..., T], *args: Any, deadline: float = math.inf) -> T:
        """As `run`, but waits out a lock or a full disk, until the monotonic time `deadline`."""
        while True:
            try:
                return await self.run(work, *args)
            except sqlite3.Error as error:
                if _code(error) not in _LOCKED | _NO_SPACE:
                    raise
                self._report(error)
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_RETRY_WAIT)

    async def ask(self, work: Callable[..., T], *args: Any) -> T:
        """As `run`, for callers that expect the port's errors."""
        try:
            return await self.run(work, *args)
        except sqlite3.Error as error:
            raise BrokerUnreachable(self.explain(error)) from error

    def explain(self, error: sqlite3.Error) -> str:
        code = _code(error)
        if code in _LOCKED:
            return f"{self.path} is locked: another process, perhaps a stopped one, is holding a write transaction."
        if code in _NO_SPACE:
            return f"{self.path} cannot be written ({error}). Check that its disk has free space."
        if code == sqlite3.SQLITE_NOTADB:
            return f"{self.path} is not a SQLite database. Name another file; a new one is created."
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            return f"{self.path} is read-only or cannot be opened. The broker needs to write to it and to its folder."
        if code == sqlite3.SQLITE_CORRUPT:
            return f"{self.path} is damaged ({error}). Restore it from a backup, or try the sqlite3 shell's .recover."
        return f"{self.path} cannot be used: {error}."

    def _report(self, error: sqlite3.Error) -> None:
        self._failed_at = time.monotonic()
        self._health.report(_SUBJECT, self.explain(error))
        if not self._recovery or self._recovery.done():
            self._recovery = asyncio.create_task(self._await_recovery())

    async def _await_recovery(self) -> None:
        """Tries a write of its own, since whatever failed may have given up."""
        while True:
            await asyncio.sleep(_RETRY_WAIT)
            if time.monotonic() - self._failed_at < _CALM:
                continue
            failed_at = self._failed_at
            try:
                await self.run(sqlite3.Connection.execute, "UPDATE redrive_broker SET probes = probes + 1")
            except sqlite3.Error:
                self._failed_at = time.monotonic()
            if self._failed_at == failed_at:
                self._health.clear(_SUBJECT)
                return

    def _connect(self) -> None:
        # Every process must find the same folder beside the file, whichever link it came by.
        self.path = self.path.resolve()
        _check_place(self.path, declare=self._declare)
        connection = sqlite3.connect(self.path, timeout=_LOCK_WAIT, isolation_level=None)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        # A file that we refuse is left exactly as it was, so look before switching its journal.
        if not schema.is_installed(connection, self.path) and not self._declare:
            raise ConfigError(f"{self.path} holds no broker yet. {_HOW_TO_CREATE}")
        if _switch_to_wal(connection) != "wal":
            raise ConfigError(f"{self.path} cannot use a write-ahead log. Put it on a local disk.")
        connection.executescript(
            f"PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {64 * 2**20};"
            "PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -16000; PRAGMA secure_delete = FAST;"
        )
        with transaction(connection):
            if not schema.is_installed(connection, self.path):
                schema.install(connection)
            connection.execute("UPDATE redrive_broker SET retention = ?1 WHERE retention != ?1", (self._retention,))
        connection.executescript(PROCEDURES)


_HOW_TO_CREATE = "Check the path, or create the broker with `redrive topology TARGET apply`."


def _check_place(path: Path, *, declare: bool) -> None:
    try:
        if not path.parent.is_dir():
            raise ConfigError(f"The folder {path.parent} does not exist. Create it, or correct the SQLite URL.")
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Name a file in it, such as {path / 'redrive.db'}.")
        if not declare and not path.exists():
            raise ConfigError(f"{path} does not exist. {_HOW_TO_CREATE}")
    except OSError as error:
        raise ConfigError(f"{path} cannot be opened: {error.strerror}.") from error


def _switch_to_wal(connection: sqlite3.Connection) -> str:
    # When several processes create the file at once, SQLite fails this without waiting for the lock.
    deadline = time.monotonic() + _LOCK_WAIT
    while True:
        try:
            return str(connection.execute("PRAGMA journal_mode = WAL").fetchone()[0])
        except sqlite3.Error as error:
            if not is_locked(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
