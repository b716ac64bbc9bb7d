"""An empty store of each kind, and a way to run SQL in it."""

import asyncio
import os
import sqlite3
import uuid
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import aiohttp
import asyncpg
from yarl import URL

NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "infinispan": "Infinispan"}


def is_sqlite(url):
    return url.startswith("sqlite:")


def sqlite_connection(url):
    return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)


def query(url, statement):
    """The first value of the first row, if there is one."""

    async def in_postgres():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    if not is_sqlite(url):
        return asyncio.run(in_postgres())
    with closing(sqlite_connection(url)) as connection, connection:
        return next(connection.execute(statement), [None])[0]


def numbers(count):
    """A table `numbers` whose column `n` runs from 1 to `count`, as the start of a statement in either dialect."""
    first = "SELECT CAST(1 AS BIGINT)"
    return f"WITH RECURSIVE numbers(n) AS ({first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"


def settle(url):
    """Does now the upkeep that a bulk load leaves, which would otherwise fall within a run."""
    for statement in ["PRAGMA wal_checkpoint(TRUNCATE)"] if is_sqlite(url) else ["VACUUM ANALYZE"]:
        query(url, statement)


@contextmanager
def empty_store(kind):
    """Gives its URL."""
    name = f"bench_{uuid.uuid4().hex}"
    if kind == "sqlite":
        with TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/store.db"
    elif kind == "postgres":
        server = os.environ["POSTGRES_URL"]
        query(server, f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server)._replace(path=f"/{name}").geturl()
        finally:
            query(server, f"DROP DATABASE {name} WITH (FORCE)")
    else:
        url = f"{os.environ['INFINISPAN_URL']}/{name}"
        try:
            yield url
        finally:
            asyncio.run(_delete_cache(URL(url)))


async def _delete_cache(url):
    async with aiohttp.ClientSession(middlewares=[aiohttp.DigestAuthMiddleware(url.user, url.password)]) as session:
        await session.delete(f"http://{url.host}:{url.port}/rest/v2/caches{url.path}")
