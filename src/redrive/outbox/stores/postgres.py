"""The driver for PostgreSQL."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from redrive.forks import abandon, reset_in_child
from redrive.outbox.events import Packed
from redrive.outbox.stores.driver import Driver, Statement
from redrive.outbox.stores.transactions import Values, for_asyncpg, with_literals
from redrive.postgres import PostgresDatabase, where_relation_exists

# A queue's statistics are always out of date, and would have the planner read the whole backlog for each batch.
_SETTINGS = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"
)
# A frozen reader blocks no relay, but it would block DDL and occupy one of a pooler's connections.
_BEGIN_READING = f"BEGIN; {_SETTINGS}; SET LOCAL idle_in_transaction_session_timeout = '30s'"
_LOCK_FOR_DDL = "pg_advisory_xact_lock(hashtext('redrive_tables'))"


class PostgresDriver(Driver):
    """The `Driver` for PostgreSQL, on asyncpg."""

    identity = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    now = "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
    # Transactions that lock lanes in one order cannot deadlock.
    new_events = f"""SELECT lane, {now}, octet_length(payload), payload
        FROM (SELECT count(pg_advisory_xact_lock(lock_id)) FROM unnest(CAST(:locks AS BIGINT[])) AS lock_id) AS locked,
            unnest(CAST(:lanes AS BIGINT[]), CAST(:payloads AS TEXT[])) WITH ORDINALITY AS new (lane, payload, place)
        ORDER BY place"""
    new_digests = "json_array_elements_text(CAST(CAST(:digests AS TEXT) AS JSON))"
    find_table = where_relation_exists(":name")
    list_columns = "(SELECT attname AS name FROM pg_attribute WHERE attrelid = to_regclass(quote_ident(:name))) AS it"
    queue_settings = "WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000)"

    def __init__(self, url: str) -> None:
        self._database = PostgresDatabase(url)
        self._idle: list[Any] = []
        reset_in_child(self, PostgresDriver._leave_connections_to_parent)

    def _leave_connections_to_parent(self) -> None:
        abandon(self._idle)
        self._idle = []

    def values_of(self, events: Sequence[Packed]) -> Values:
        lanes = [lane for lane, _ in events]
        locks = sorted({lane for lane in lanes if lane is not None})
        return {"locks": locks, "lanes": lanes, "payloads": [payload for _, payload in events]}

    def among(self, name: str) -> str:
        return f"= ANY(CAST(:{name} AS BIGINT[]))"

    async def read(self, columns: str, source: str, values: Values) -> list[Sequence[Any]]:
        async with self._connection() as connection:
            await connection.execute(_BEGIN_READING)
            rows: list[Sequence[Any]] = await connection.fetch(*for_asyncpg(f"SELECT {columns} FROM {source}", values))
            await connection.execute("COMMIT")
        return rows

    async def write(self, *statements: Statement) -> int:
        status = await self._run_as_one_message(*(with_literals(*statement) for statement in statements))
        return int(status.rpartition(" ")[2])

    async def create(self, statements: Sequence[str]) -> None:
        await self._run_as_one_message(f"SELECT {_LOCK_FOR_DDL}", *statements)

    def comment_on(self, table: str, comment: str) -> list[str]:
        return [f"COMMENT ON TABLE \"{table}\" IS '{comment}'"]

    def guard(self, table: str) -> list[str]:
        # PostgreSQL drops a table on which a view depends only when told to CASCADE, which migration tools do not.
        return [f'CREATE OR REPLACE VIEW {table}_drop_guard AS SELECT 1 AS guard FROM "{table}" WHERE false']

    async def guard_old_table(self, table: str, comment: str) -> None:
        # Neither statement waits for the table's writers. Both can be left to a later start.
        await self._run_as_one_message(
            "SET LOCAL lock_timeout = '2s'",
            f"""DO $$ BEGIN
                IF obj_description('"{table}"'::regclass, 'pg_class') IS NULL THEN
                    PERFORM {_LOCK_FOR_DDL};
                    {"; ".join(self.comment_on(table, comment) + self.guard(table))};
                END IF;
            EXCEPTION WHEN insufficient_privilege OR lock_not_available THEN NULL;
            END $$""",
        )

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _run_as_one_message(self, *statements: str) -> str:
        """Runs a transaction that the server commits without waiting for us, and returns its last status.

        A process that freezes therefore holds no lock, and cannot keep another relay from taking the lease. A time-out
        would not do: PostgreSQL's do not end a session that stops between a statement's Parse and its Sync.
        """
        async with self._connection() as connection:
            return str(await connection.execute("; ".join((_SETTINGS, *statements))))

    async def _connect(self) -> Any:
        return await self._database.connect()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        self._idle = [connection for connection in self._idle if not connection.is_closed()]
        connection = self._idle.pop() if self._idle else await self._connect()
        try:
            yield connection
        except BaseException:
            connection.terminate()
            raise
        self._idle.append(connection)
