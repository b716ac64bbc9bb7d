"""The driver for PostgreSQL."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redrive.extras import needs_extra
from redrive.outbox.events import Packed
from redrive.outbox.stores.driver import Driver, Statement
from redrive.outbox.stores.transactions import Values, for_asyncpg

_TIMEOUT = 30.0


class PostgresDriver(Driver):
    identity = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    now = "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
    # Transactions that lock lanes in one order cannot deadlock.
    new_events = f"""SELECT lane, {now}, octet_length(payload), payload
        FROM (SELECT count(pg_advisory_xact_lock(turn)) FROM unnest(CAST(:turns AS BIGINT[])) AS turn) AS locked,
            unnest(CAST(:lanes AS BIGINT[]), CAST(:payloads AS TEXT[])) WITH ORDINALITY AS new (lane, payload, place)
        ORDER BY place"""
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

    def values_of(self, events: Sequence[Packed]) -> Values:
        lanes = [lane for lane, _ in events]
        turns = sorted({lane for lane in lanes if lane is not None})
        return {"turns": turns, "lanes": lanes, "payloads": [payload for _, payload in events]}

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
