"""The broker's operations on a SQLite file, through one connection on one thread."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from redrive.brokers.port import Lease, Log, TransportSettings
from redrive.brokers.sql.database import GROUP_CHANGED, NEW_MESSAGES, READ_BYTES, READ_COUNT, Database, Presence
from redrive.brokers.sql.format import NO_SENDER
from redrive.brokers.sql.operations import Append, Changes, Found, Holder, Loaded, Row, Search, as_json
from redrive.brokers.sql.options import Options
from redrive.brokers.sql.sqlite.file import explain, open_file, transaction
from redrive.brokers.sql.sqlite.lease import FileLease
from redrive.brokers.sql.sqlite.presence import PipeFolder, PipePresence
from redrive.brokers.sql.sqlite.statements import EVICTED_ERROR, LOAD, SEARCH_BY_KEY, SEARCH_BY_POSITION
from redrive.brokers.sql.topology import find_queue
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.executor import DaemonExecutor

T = TypeVar("T")


class SqliteDatabase(Database):
    """The tables in a file. Every process that shares it is on one machine, so all stamp rows by the same clock."""

    subject = "SQLite file"
    connection: sqlite3.Connection

    def __init__(self, path: Path, settings: TransportSettings, options: Options) -> None:
        super().__init__(settings, options)
        # Every process must find the same folder beside the file, whichever link it came by.
        self._path = Path(os.path.realpath(path))
        self._pipes = PipeFolder(self._path)
        self._thread: DaemonExecutor | None = None

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Calls the function on the connection's thread."""
        if not self._thread:
            raise BrokerUnreachable(f"{self._path} is not open.")
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except sqlite3.Error as error:
            raise explain(error, self._path) from error

    async def connect(self) -> None:
        self._thread = self._thread or DaemonExecutor(1, "redrive-sqlite")
        retention, create = self.options.retention, self.settings.declare
        self.connection = await self.run(lambda: open_file(self._path, retention, create=create))

    async def disconnect(self) -> None:
        with suppress(BrokerUnreachable, ConfigError):
            await self.run(self.connection.close)
        if self._thread:
            self._thread.shutdown(wait=False)
            self._thread = None

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        named = {str(number): argument for number, argument in enumerate(arguments, 1)}
        return await self.run(lambda: self.connection.execute(statement, named).fetchall())

    async def transact(self, *statements: str, slow: bool = False) -> None:
        await self.run(self._transact, statements)

    async def now(self) -> float:
        return self.clock.wall()

    async def append(self, batches: Sequence[Append]) -> None:
        await self.run(self._append, batches)

    async def search(self, holder: Holder, search: Search) -> Found:
        statement = SEARCH_BY_KEY if holder.keyed else SEARCH_BY_POSITION
        names = holder._asdict() | search._asdict() | {"lanes": as_json(search.lanes), "now": self.clock.wall()}
        return await self.run(lambda: Found.decode(*self.connection.execute(statement, names).fetchone()))

    async def load(self, holder: Holder, messages: list[int]) -> Loaded:
        names = holder._asdict() | {"messages": as_json(messages)}
        return await self.run(lambda: Loaded.decode(*self.connection.execute(LOAD, names).fetchone()))

    async def save(self, holder: Holder, changes: Changes) -> bool:
        lists = (changes.leased, changes.deferred, [*changes.annotated.values()], changes.settled, changes.released)
        arguments = (holder.queue, holder.member, *map(as_json, lists), *changes.lots.as_arguments())
        try:
            await self.query("INSERT INTO redrive_save VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)", *arguments)
        except ConfigError as error:
            if str(error.__cause__) == EVICTED_ERROR:
                return False
            raise
        return True

    async def backlog(self, queue: int) -> int:
        return int((await self.query("SELECT backlog FROM redrive_queues WHERE id = $1", queue))[0][0])

    async def read_rows(self, after: int, last: int, sender: int) -> Sequence[Row]:
        return await self.run(self._read_rows, after, last, sender)

    async def open_presence(self, queue: int) -> Presence:
        try:
            return await asyncio.to_thread(PipePresence, self._pipes, queue, self.options.lease, self.clock)
        except OSError as error:
            raise ConfigError(f"{self._pipes.path} cannot be written: {error.strerror}.") from error

    async def any_alive(self, presences: Sequence[str]) -> bool:
        return await self.run(lambda: any(self._pipes.last_heartbeat(name) is not None for name in presences))

    async def announce(self, queue: int) -> None:
        await self.run(self._pipes.signal_queues, [queue], GROUP_CHANGED)

    async def lease(self, log: Log) -> Lease | None:
        # The names are part of the format, since processes of every release must lock the same file.
        queue = await find_queue(self, log.source, log.owner.removeprefix(f"{log.source}."))
        kind = "letters" if log.kind == "audit" else log.kind
        lease = FileLease(self._pipes.path / f"{kind}-{queue.id if queue else NO_SENDER}.lock")
        return lease if lease.held else None

    def _transact(self, statements: Sequence[str]) -> None:
        with transaction(self.connection):
            for statement in statements:
                self.connection.execute(statement)

    def _append(self, batches: Sequence[Append]) -> None:
        now = self.clock.wall()
        rows = [(each.topic, each.sender, each.route, now, as_json(each.entries), each.records) for each in batches]
        # The queues are read first, since an error after the commit would have the batches written twice.
        (queues,) = self.connection.execute(
            "SELECT json_group_array(queue) FROM redrive_routes WHERE topic IN (SELECT value FROM json_each(?))",
            (as_json([batch.topic for batch in batches]),),
        ).fetchone()
        values = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(rows))
        self.connection.execute(f"INSERT INTO redrive_append VALUES {values}", list(chain.from_iterable(rows)))
        self._pipes.signal_queues(msgspec.json.decode(queues), NEW_MESSAGES)

    def _read_rows(self, after: int, last: int, sender: int) -> list[Row]:
        rows: list[Row] = []
        room = READ_BYTES
        statement = f"""SELECT id, route, record FROM redrive_messages
            WHERE id > ? AND id <= ? AND (sender IS NULL OR sender = ?) ORDER BY id LIMIT {READ_COUNT}"""
        with closing(self.connection.execute(statement, (after, last, sender))) as cursor:
            for row in cursor:
                rows.append(row)
                if (room := room - len(row[2])) <= 0:
                    break
        return rows
