"""The driver for SQLite, whose one connection lives on a thread."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from redrive.errors import ConfigError
from redrive.forks import abandon, reset_in_child
from redrive.outbox.events import Packed
from redrive.outbox.stores.driver import Driver, Statement
from redrive.outbox.stores.transactions import Values

_T = TypeVar("_T")


class SqliteDriver(Driver):
    """The `Driver` for SQLite."""

    identity = "INTEGER PRIMARY KEY AUTOINCREMENT"
    now = "(julianday('now') - 2440587.5) * 86400"
    new_events = f"""SELECT json_extract(value, '$[0]'), {now}, json_extract(value, '$[1]'), json_extract(value, '$[2]')
        FROM json_each(:events)"""
    new_digests = "json_each(:digests)"
    queue_settings = ""
    find_table = "sqlite_master WHERE name = :name"
    list_columns = "pragma_table_info(:name)"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread: ThreadPoolExecutor | None = None
        self._connection: sqlite3.Connection | None = None
        reset_in_child(self, SqliteDriver._leave_connection_to_parent)

    def _leave_connection_to_parent(self) -> None:
        abandon((self._thread, self._connection))
        self._thread = self._connection = None

    def values_of(self, events: Sequence[Packed]) -> Values:
        rows = [(lane, len(payload), payload) for lane, payload in events]
        return _bindable({"events": rows})

    def among(self, name: str) -> str:
        return f"IN (SELECT value FROM json_each(:{name}))"

    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        # The result comes as one row, since after each row the thread must win the GIL back from a busy event loop.
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        (rows,) = await self._run(lambda connection: connection.execute(query, _bindable(values)).fetchall()[0])
        return msgspec.json.decode(rows)  # type: ignore[no-any-return]

    async def write(self, *statements: Statement) -> int:
        def transact(connection: sqlite3.Connection) -> int:
            with connection:
                for statement, values in statements:
                    changed = connection.execute(statement, _bindable(values)).rowcount
            return changed

        return await self._run(transact)

    async def create(self, statements: Sequence[str]) -> None:
        def transact(connection: sqlite3.Connection) -> None:
            with connection:
                for statement in ("BEGIN IMMEDIATE", *statements):
                    connection.execute(statement)

        await self._run(transact)

    def comment_on(self, table: str, comment: str) -> list[str]:
        return []

    def guard(self, table: str) -> list[str]:
        return []

    async def guard_old_table(self, table: str, comment: str) -> None:
        """SQLite has no way to refuse a DROP TABLE."""

    async def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            await asyncio.wrap_future(thread.submit(self._disconnect))
            thread.shutdown(wait=False)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    async def _run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        self._thread = self._thread or ThreadPoolExecutor(1, "redrive-outbox")
        return await asyncio.wrap_future(self._thread.submit(lambda: work(self._connection or self._connect())))

    def _connect(self) -> sqlite3.Connection:
        if not self._path.parent.is_dir():
            raise ConfigError(f"The folder of the SQLite file {self._path} does not exist. Create it first.")
        self._connection = sqlite3.connect(self._path, isolation_level="IMMEDIATE")
        return self._connection


def _bindable(values: Values) -> Values:
    return {name: msgspec.json.encode(it).decode() if isinstance(it, list) else it for name, it in values.items()}
