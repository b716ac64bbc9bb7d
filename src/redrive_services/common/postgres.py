"""A PostgreSQL pool whose outages are `Unavailable`."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from redrive import ConfigError, Unavailable
from redrive.postgres import PostgresDatabase, where_relation_exists
from redrive_services.common.versions import VERSIONS, refuse_newer

_TIMEOUT = 10.0
_CREATED_RELATION = re.compile(r"CREATE (?:TABLE|INDEX) IF NOT EXISTS (\w+)")
_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    # asyncpg raises this between the server's notice of a shutdown and the closing of the connection.
    asyncpg.InternalClientError,
    asyncpg.ReadOnlySQLTransactionError,
)


class Postgres:
    """A connection pool that reports outages as `Unavailable`."""

    def __init__(self, pool: "asyncpg.Pool[Any]") -> None:
        self._pool = pool

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Any]:
        """Lends a connection for the block."""
        connection = None
        try:
            async with self._pool.acquire(timeout=_TIMEOUT) as connection:
                yield connection
        except (*_OUTAGES, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            if connection is not None and not _is_outage(error):
                raise
            raise Unavailable(f"PostgreSQL is not answering: {type(error).__name__}") from error

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Any]:
        """Lends a connection for the block, inside a READ COMMITTED transaction."""
        async with self.connection() as connection, _transaction(connection):
            yield connection

    async def fetch(self, query: str, *values: object) -> list[Any]:
        """Runs one statement in a transaction of its own."""
        async with self.connection() as connection:
            rows: list[Any] = await connection.fetch(query, *values)
            return rows


def _is_outage(error: Exception) -> bool:
    if isinstance(error, asyncpg.InterfaceError):
        return "closed" in str(error) or "released back" in str(error)
    return isinstance(error, _OUTAGES)


@asynccontextmanager
async def _transaction(connection: Any) -> AsyncIterator[None]:
    # Each statement must see what was committed while the one before it waited for a lock.
    async with connection.transaction(isolation="read_committed"):
        # The server ends the session of an instance that freezes here, which frees its locks for the others.
        await connection.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{_TIMEOUT}s'")
        yield


@asynccontextmanager
async def open_postgres(url: str, owner: str, schema: Sequence[str], version: int | None) -> AsyncIterator[Postgres]:
    """Opens a pool, and creates `owner`'s tables.

    `schema` runs at every start, one instance at a time, so it must be safe to repeat.

    `version` is `None` for tables whose format is not ours to change.
    """
    try:
        pool = await PostgresDatabase(url, command_timeout=_TIMEOUT).pool()
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "no answer"
        raise ConfigError(f"Cannot connect to PostgreSQL: {cause}. Check the store's URL and the server.") from None
    try:
        await _create(pool, owner, schema, version)
        yield Postgres(pool)
    finally:
        try:
            await asyncio.wait_for(pool.close(), _TIMEOUT)
        except TimeoutError:
            pool.terminate()


async def _create(pool: "asyncpg.Pool[Any]", owner: str, schema: Sequence[str], version: int | None) -> None:
    try:
        async with pool.acquire() as connection, _transaction(connection):
            await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", owner)
            if version:
                await _run_if_needed(connection, VERSIONS)
                await connection.execute(
                    "INSERT INTO store_versions VALUES ($1, $2) ON CONFLICT DO NOTHING", owner, version
                )
                found = await connection.fetchval("SELECT version FROM store_versions WHERE owner = $1", owner)
                refuse_newer("The store", found, version)
            for statement in schema:
                await _run_if_needed(connection, statement)
    except asyncpg.PostgresError as error:
        raise ConfigError(f"Cannot set up the tables of {owner} in PostgreSQL: {error}.") from None


async def _run_if_needed(connection: Any, statement: str) -> None:
    """Skips a CREATE whose relation exists. It would still need the right to create, and an index waits for writers."""
    created = _CREATED_RELATION.match(statement)
    if not (created and await connection.fetch(f"SELECT FROM {where_relation_exists('$1')}", created[1])):
        await connection.execute(statement)
