"""Opens a broker's file, and explains what can go wrong with one."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from redrive.brokers.sql.database import HOW_TO_CREATE, DiskFull
from redrive.brokers.sql.sqlite import schema
from redrive.brokers.sql.sqlite.statements import TRIGGERS
from redrive.errors import BrokerUnreachable, ConfigError

_BUSY_TIMEOUT = 2.0
_PRAGMAS = f"""PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {64 * 2**20};
    PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -16000; PRAGMA secure_delete = FAST;"""


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at once, since a transaction that reads first fails instead of waiting for it."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def explain(error: sqlite3.Error, path: Path) -> BrokerUnreachable | ConfigError:
    """The error to raise in place of SQLite's, which names the cause and the way out."""
    code = _code(error)
    if is_locked(error):
        return BrokerUnreachable(
            f"{path} is locked: another process, perhaps a stopped one, is holding a write transaction."
        )
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return DiskFull(f"{path} cannot be written ({error}). Check that its disk has free space.")
    if code == sqlite3.SQLITE_NOTADB:
        return ConfigError(f"{path} is not a SQLite database. Name another file; a new one is created.")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        return ConfigError(f"{path} is read-only or cannot be opened. The broker needs to write to it and its folder.")
    if code == sqlite3.SQLITE_CORRUPT:
        return ConfigError(f"{path} is damaged ({error}). Restore a backup, or try the sqlite3 shell's .recover.")
    return ConfigError(f"{path} cannot be used: {error}.")


def open_file(path: Path, retention: float | None, *, create: bool) -> sqlite3.Connection:
    """Connects to the file, after creating it and its tables if need be and if told to. An old file is migrated."""
    _check_path(path, create=create)
    with ExitStack() as on_failure:
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT, isolation_level=None)
        on_failure.enter_context(closing(connection))
        # A file that we refuse is left exactly as it was, so look before switching its journal.
        with connection:
            # Its reads share one snapshot, since another process may be migrating the file.
            connection.execute("BEGIN")
            version = schema.installed_version(connection, path)
        if not version and not create:
            raise ConfigError(f"{path} holds no broker yet. {HOW_TO_CREATE}")
        if _switch_to_wal(connection) != "wal":
            raise ConfigError(f"{path} cannot use a write-ahead log. Put it on a local disk.")
        connection.executescript(_PRAGMAS)
        with transaction(connection):
            schema.bring_up_to_date(connection, path)
            connection.execute("UPDATE redrive_broker SET retention = ?1 WHERE retention != ?1", (retention,))
        connection.executescript(TRIGGERS)
        on_failure.pop_all()
    return connection


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_locked(error: Exception) -> bool:
    """Whether the error says that another connection holds the lock."""
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _check_path(path: Path, *, create: bool) -> None:
    try:
        if not path.parent.is_dir():
            raise ConfigError(f"The folder {path.parent} does not exist. Create it, or correct the SQLite URL.")
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Name a file in it, such as {path / 'redrive.db'}.")
        if not create and not path.exists():
            raise ConfigError(f"{path} does not exist. {HOW_TO_CREATE}")
    except OSError as error:
        raise ConfigError(f"{path} cannot be opened: {error.strerror}.") from error


def _switch_to_wal(connection: sqlite3.Connection) -> str:
    # When several processes create the file at once, SQLite fails this without waiting for the lock.
    deadline = time.monotonic() + _BUSY_TIMEOUT
    while True:
        try:
            return str(connection.execute("PRAGMA journal_mode = WAL").fetchone()[0])
        except sqlite3.Error as error:
            if not is_locked(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
