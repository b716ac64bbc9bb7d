"""Our own connection to a SQL database, and the few words in which its dialect differs."""

import asyncio
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.outbox.events import Packed
from redrive.outbox.transactions import Values, for_asyncpg

Statement = tuple[str, Values]
_T = TypeVar("_T")
_TIMEOUT = 30.0


class Driver(ABC):
    identity: str
    now: str
    # Selects the lane, time, size and payload of new events, once other transactions have done with their lanes.
    new_events: str
    # Keeps two processes from creating one table at once.
    before_creating: tuple[str, ...]
    queue_settings: str

    @abstractmethod
    def values_of(self, events: Sequence[Packed]) -> list[Values]:
        """For each run of `new_events`."""

    @abstractmethod
    def among(self, name: str) -> str:
        """Tests the value before it against the list of integers in the placeholder `name`."""

    @abstractmethod
    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        """`SELECT columns FROM source`, in no particular order."""

    @abstractmethod
    async def write(self, *statements: Statement) -> int:
        """One transaction. Returns how many rows the first statement changed; if none, it is the only one run."""

    @abstractmethod
    async def create(self, statements: Sequence[str]) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...


class SqliteDriver(Driver):
    identity = "INTEGER PRIMARY KEY AUTOINCREMENT"
    now = "(julianday('now') - 2440587.5) * 86400"
    new_events = f"""SELECT json_extract(value, '$[0]'), {now}, json_extract(value, '$[1]'), json_extract(value, '$[2]')
        FROM json_each(:events)"""
    queue_settings = ""
    before_creating = ()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread: ThreadPoolExecutor | None = None
        self._connection: sqlite3.Connection | None = None

    def values_of(self, events: Sequence[Packed]) -> list[Values]:
        rows = [(lane, len(payload), payload) for lane, payload in events]
        return [_bindable({"events": rows})]

    def among(self, name: str) -> str:
        return f"IN (SELECT value FROM json_each(:{name}))"

    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        # As one row, since the thread must win the interpreter back from a busy event loop after each.
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        (rows,) = await self._run(lambda connection: connection.execute(query, _bindable(values)).fetchall()[0])
        return msgspec.json.decode(rows)  # type: ignore[no-any-return]

    async def write(self, *statements: Statement) -> int:
        def transact(connection: sqlite3.Connection) -> int:
            with connection:
                changed = connection.execute(statements[0][0], _bindable(statements[0][1])).rowcount
                for statement, values in statements[1:] if changed else ():
                    connection.execute(statement, _bindable(values))
            return changed

        return await self._run(transact)

    async def create(self, statements: Sequence[str]) -> None:
        def transact(connection: sqlite3.Connection) -> None:
            with connection:
                for statement in ("BEGIN IMMEDIATE", *statements):
                    connection.execute(statement)

        await self._run(transact)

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


class PostgresDriver(Driver):
    identity = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    now = "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
    new_events = f"""SELECT CAST(:lane AS BIGINT), {now}, :size, :payload
        FROM (SELECT pg_advisory_xact_lock(CAST(:lane AS BIGINT))) AS turn"""
    before_creating = ("SELECT pg_advisory_xact_lock(hashtext('redrive_tables'))",)
    queue_settings = "WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000)"
    # A queue's statistics are always out of date, and would have the planner read the whole backlog for each batch.
    _BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; "
    _BEGIN += "SET LOCAL jit = off"

    def __init__(self, url: str) -> None:
        with needs_extra("postgres"):
            import asyncpg
        self._connect = partial(asyncpg.connect, url, timeout=5, command_timeout=_TIMEOUT)
        self._idle: list[Any] = []

    def values_of(self, events: Sequence[Packed]) -> list[Values]:
        return [{"lane": lane, "size": len(payload), "payload": payload} for lane, payload in events]

    def among(self, name: str) -> str:
        return f"= ANY(CAST(:{name} AS BIGINT[]))"

    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        query = for_asyncpg(f"SELECT {columns} FROM {source}", values)
        return await self._transact(lambda connection: connection.fetch(*query))  # type: ignore[no-any-return]

    async def write(self, *statements: Statement) -> int:
        async def work(connection: Any) -> int:
            changed = int((await connection.execute(*for_asyncpg(*statements[0]))).rpartition(" ")[2])
            for statement in statements[1:] if changed else ():
                await connection.execute(*for_asyncpg(*statement))
            return changed

        return int(await self._transact(work))

    async def create(self, statements: Sequence[str]) -> None:
        await self._transact(lambda connection: connection.execute("; ".join(statements)))

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _transact(self, work: Callable[[Any], Any]) -> Any:
        self._idle = [connection for connection in self._idle if not connection.is_closed()]
        connection = self._idle.pop() if self._idle else await self._connect()
        try:
            await connection.execute(self._BEGIN)
            result = await work(connection)
            await connection.execute("COMMIT")
        except BaseException:
            connection.terminate()
            raise
        self._idle.append(connection)
        return result
