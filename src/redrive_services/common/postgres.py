"""A PostgreSQL pool whose outages are `Unavailable`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from redrive import ConfigError, Unavailable
from redrive_services.common.versions import VERSIONS, refuse_newer

_PATIENCE = 10.0
_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
)


class Postgres:
    def __init__(self, pool: "asyncpg.Pool[Any]") -> None:
        self._pool = pool

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Any]:
        connection = None
        try:
            async with self._pool.acquire(timeout=_PATIENCE) as connection:
                yield connection
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            if connection is not None and not _is_outage(error):
                raise
            raise Unavailable(f"PostgreSQL is not answering: {type(error).__name__}") from error

    async def fetch(self, query: str, *values: object) -> list[Any]:
        """Runs one statement in a transaction of its own."""
        async with self.connection() as connection:
            rows: list[Any] = await connection.fetch(query, *values)
            return rows


def _is_outage(error: Exception) -> bool:
    if isinstance(error, asyncpg.InterfaceError):
        return "closed" in str(error) or "released back" in str(error)
    return isinstance(error, _OUTAGES)


async def _leave_as_is(connection: object) -> None:
    """The stores keep no session state, so a connection needs no round trip to reset it."""


@asynccontextmanager
async def open_postgres(url: str, owner: str, schema: Sequence[str], version: int | None) -> AsyncIterator[Postgres]:
    """`schema` runs at every start, one instance at a time, so it must be safe to repeat.

    `version` is `None` for tables whose format is not ours to change.
    """
    try:
        pool = await asyncpg.create_pool(
            url, min_size=1, max_size=10, timeout=_PATIENCE, command_timeout=_PATIENCE, reset=_leave_as_is
        )
    except ValueError:
        # Its text may quote part of a password.
        raise ConfigError("The PostgreSQL URL does not parse. Percent-encode any @, / or # in its password.") from None
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "no answer"
        raise ConfigError(f"Cannot connect to PostgreSQL: {cause}. Check the store's URL and the server.") from None
    try:
        await _create(pool, owner, schema, version)
        yield Postgres(pool)
    finally:
        try:
            await asyncio.wait_for(pool.close(), _PATIENCE)
        except TimeoutError:
            pool.terminate()


async def _create(pool: "asyncpg.Pool[Any]", owner: str, schema: Sequence[str], version: int | None) -> None:
    try:
        async with pool.acquire() as connection, connection.transaction():
            await connection.execute("SELECT pg_advisory_xact_lock(hashtext($1))", owner)
            if version:
                await connection.execute(VERSIONS)
                await connection.execute(
                    "INSERT INTO store_versions VALUES ($1, $2) ON CONFLICT DO NOTHING", owner, version
                )
                found = await connection.fetchval("SELECT version FROM store_versions WHERE owner = $1", owner)
                refuse_newer("The store", found, version)
            for statement in schema:
                await connection.execute(statement)
    except asyncpg.PostgresError as error:
        raise ConfigError(f"Cannot set up the tables of {owner} in PostgreSQL: {error}.") from None
