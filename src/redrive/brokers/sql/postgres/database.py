"""The broker's operations on a PostgreSQL database."""

import uuid
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from redrive.brokers.port import Lease, Log, TransportSettings
from redrive.brokers.sql.database import GROUP_CHANGED, HOW_TO_CREATE, READ_BYTES, READ_COUNT, Database, Presence
from redrive.brokers.sql.format import check_format
from redrive.brokers.sql.operations import Append, Changes, Found, Holder, Loaded, Row, Search, as_json
from redrive.brokers.sql.options import Options
from redrive.brokers.sql.postgres.functions import NOW, SCHEMA, as_runs
from redrive.brokers.sql.postgres.heartbeat import Heartbeat, alive
from redrive.brokers.sql.postgres.schema import INSTALL, TABLES, VERSION
from redrive.brokers.sql.postgres.server import TIMEOUT, Server
from redrive.errors import ConfigError

# This is for statements that carry messages' bodies.
_TRANSFER_TIMEOUT = 30.0
# This is for a group's first run, which lists all that its topic holds.
_SLOW_TIMEOUT = 600.0

_BEGIN_EXCLUSIVE = f"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s';
    SET LOCAL jit = off; SELECT FROM {SCHEMA}.broker FOR UPDATE"""
_BACKLOG = f"""SELECT backlog + (SELECT coalesce(sum(change), 0) FROM {SCHEMA}.backlog_changes WHERE queue = $1)
    FROM {SCHEMA}.queues WHERE id = $1"""
_READ_ROWS = f"""SELECT id, route, record FROM (
    SELECT *, sum(length(record)) OVER (ORDER BY id) - length(record) AS bytes_before FROM (
        SELECT id, route, record FROM {SCHEMA}.messages WHERE id > $1 AND id <= $2 AND (sender IS NULL OR sender = $3)
        ORDER BY id LIMIT {READ_COUNT}) batch) sized WHERE bytes_before < {READ_BYTES} ORDER BY id"""


def _in_schema(statement: str) -> str:
    """Turns the table names of a shared statement, such as `redrive_topics`, into those of our schema."""
    return statement.replace("redrive_", f"{SCHEMA}.")


class PostgresBrokerDatabase(Database):
    """The tables on a server, whose clock stamps the rows. It keeps no session state, so a pooler works too."""

    subject = "PostgreSQL database"

    def __init__(self, server: Server, settings: TransportSettings, options: Options) -> None:
        super().__init__(settings, options)
        self._server = server
        self._publisher = uuid.uuid4().hex
        self._heartbeat: Heartbeat | None = None

    async def connect(self) -> None:
        await self._server.open()
        try:
            await self._check_or_install()
            if (retention := self.options.retention) is not None:
                await self.query("UPDATE redrive_broker SET retention = $1 WHERE retention != $1", retention)
        except BaseException:
            self._server.close()
            raise

    async def disconnect(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        self._server.close()

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        return await self._server.fetch(_in_schema(statement), *arguments)

    async def transact(self, *statements: str, slow: bool = False) -> None:
        script = ";".join((_BEGIN_EXCLUSIVE, *map(_in_schema, statements)))
        await self._server.execute(script, timeout=_SLOW_TIMEOUT if slow else TIMEOUT)

    async def now(self) -> float:
        return float((await self._server.fetch(f"SELECT {NOW}"))[0][0])

    async def append(self, batches: Sequence[Append]) -> None:
        starts = accumulate((len(batch.records) for batch in batches), initial=0)
        listed = [
            (batch.number, batch.topic, batch.sender, batch.route, start, batch.entries)
            for batch, start in zip(batches, starts, strict=False)
        ]
        records = b"".join(batch.records for batch in batches)
        await self._call("append", self._publisher, self.clock.wall(), as_json(listed), records)

    async def search(self, holder: Holder, search: Search) -> Found:
        slots, cursor, new_limit, lanes, lane_limit, retry_limit = search
        found = await self._call("search", *holder, slots, cursor, new_limit, as_json(lanes), lane_limit, retry_limit)
        return Found.decode(*found)

    async def load(self, holder: Holder, messages: list[int]) -> Loaded:
        return Loaded.decode(*await self._call("load", holder.member, holder.queue, as_runs(messages)))

    async def save(self, holder: Holder, changes: Changes) -> bool:
        lists = (as_runs(sorted(ids)) for ids in (changes.leased, changes.deferred, changes.settled, changes.released))
        annotated = as_json(list(changes.annotated.values()))
        arguments = (holder.member, holder.queue, changes.number, *lists, annotated, *changes.lots.as_arguments())
        return bool((await self._call("save", *arguments))[0])

    async def backlog(self, queue: int) -> int:
        return int((await self._server.fetch(_BACKLOG, queue))[0][0])

    async def read_rows(self, after: int, last: int, sender: int) -> Sequence[Row]:
        return await self._server.fetch(_READ_ROWS, after, last, sender, timeout=_TRANSFER_TIMEOUT)

    async def open_presence(self, queue: int) -> Presence:
        return await self._running_heartbeat().add(queue=queue)

    async def any_alive(self, presences: Sequence[str]) -> bool:
        return bool(await alive(self._server, presences))

    async def announce(self, queue: int) -> None:
        await self._server.fetch("SELECT pg_notify($1, $2)", f"{SCHEMA}_{queue}", GROUP_CHANGED.decode())

    async def lease(self, log: Log) -> Lease | None:
        lease = await self._running_heartbeat().add(leased_log=log.name)
        return lease if lease.held else None

    async def _call(self, function: str, *arguments: object) -> Any:
        parameters = ", ".join(f"${number}" for number in range(1, len(arguments) + 1))
        statement = f"SELECT * FROM {SCHEMA}.{function}({parameters})"
        return (await self._server.fetch(statement, *arguments, timeout=_TRANSFER_TIMEOUT))[0]

    def _running_heartbeat(self) -> Heartbeat:
        if not self._heartbeat or self._heartbeat.ended:
            self._heartbeat = Heartbeat(self._server, self.options.lease, self.clock)
        return self._heartbeat

    async def _check_or_install(self) -> None:
        statement = "SELECT tablename FROM pg_tables WHERE schemaname = $1"
        while not (found := {name for (name,) in await self._server.fetch(statement, SCHEMA)}):
            if not self.settings.declare:
                raise ConfigError(f"{self._server.name} holds no broker yet. {HOW_TO_CREATE}")
            await self._server.execute(INSTALL)
        versions = await self.query("SELECT version FROM redrive_broker") if "broker" in found else []
        version = versions[0][0] if versions else None
        check_format(self._server.name, version, found & TABLES.keys(), {VERSION: TABLES.keys()})
