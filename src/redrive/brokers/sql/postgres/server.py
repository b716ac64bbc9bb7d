"""Runs statements on the server, and explains what can go wrong with one."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from redrive.brokers.sql.database import DiskFull
from redrive.brokers.sql.postgres.functions import SCHEMA
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.postgres import PostgresDatabase

TIMEOUT = 10.0
_POOL_SIZE = 4
# These SQLSTATEs are a lost connection, a standby, a lack of resources, a busy lock, a shutdown and an I/O error.
_OUTAGES = ("08", "25006", "53", "55P03", "57", "58")

DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Server:
    """A small pool of connections to one database. `name` is its URL without the credentials."""

    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self.database = PostgresDatabase(url, command_timeout=None)
        self._pool: asyncpg.Pool[Any] | None = None

    async def open(self) -> None:
        """Makes the pool, which connects when it is first used."""
        self._pool = self._pool or await self.database.pool(min_size=0, max_size=_POOL_SIZE)

    def close(self) -> None:
        """Drops the connections."""
        if self._pool:
            self._pool.terminate()
            self._pool = None

    async def fetch(self, statement: str, *arguments: object, timeout: float = TIMEOUT) -> list[Any]:
        """Runs one statement as a transaction, and returns its rows."""
        while True:
            try:
                async with self._connection(timeout) as connection:
                    rows: list[Any] = await connection.fetch(statement, *arguments)
                    return rows
            except asyncpg.TransactionRollbackError:
                continue  # It lost a race, as statements do where the default isolation level is a strict one.

    async def execute(self, script: str, *, timeout: float = TIMEOUT) -> None:
        """Sends several statements in one message. They run as one transaction, with no wait for us inside it."""
        try:
            async with self._connection(timeout) as connection:
                await connection.execute(script)
        except asyncpg.TransactionRollbackError as error:
            raise BrokerUnreachable(f"{self.name} is busy: {error}") from error

    def explain(self, error: Exception) -> BrokerUnreachable | ConfigError:
        """The error to raise in place of the driver's, which names the cause and the way out."""
        code, cause = getattr(error, "sqlstate", None) or "", str(error).partition("\n")[0].rstrip(".")
        if code == "53100":
            return DiskFull(f"{self.name} cannot be written: {cause}. Check that its disk has free space.")
        if code == "54000" and cause.startswith("index row"):
            return ConfigError(
                f"{self.name} cannot store so long a name of a topic or group. Keep it under 2,000 bytes."
            )
        if code == "42501":
            return ConfigError(
                f"{self.name} refused this role: {cause}. Have the database's owner run `redrive topology TARGET "
                f"apply`, and grant this role the use of the schema {SCHEMA} and of its tables' rows."
            )
        if isinstance(error, ssl.SSLCertVerificationError) or (code and not code.startswith(_OUTAGES)):
            return ConfigError(f"{self.name} cannot be used: {cause}.")
        return BrokerUnreachable(f"{self.name} cannot be reached: {cause or 'it did not answer in time'}.")

    @asynccontextmanager
    async def _connection(self, timeout: float) -> AsyncIterator[Any]:
        if not (pool := self._pool):
            raise BrokerUnreachable(f"{self.name} is not open.")
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            async with asyncio.timeout(timeout), pool.acquire() as connection:
                try:
                    yield connection
                except asyncio.CancelledError:
                    # The driver would wait for the server to confirm the cancellation, and a silent one never does.
                    connection.terminate()
                    raise
        except asyncpg.TransactionRollbackError:
            raise
        except DRIVER_ERRORS as error:
            raise self.explain(error) from error
        finally:
            # While its pool is closing, the driver may lose a cancellation, or raise an error of its own instead.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError
