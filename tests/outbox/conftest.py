"""Each store behind one small face, and a broker that refuses what it is told to."""

import asyncio
import sqlite3
from contextlib import closing

import asyncpg
import pytest

from redrive.outbox import Outbox
from tests.outbox.firestore_standin import client_for, firestore_v1
from tests.outbox.fixtures import faulty_firestore, firestore  # noqa: F401


class Sqlite:
    def __init__(self, path):
        self.path, self.database = path, f"sqlite:///{path}"

    async def transact(self, work):
        """`work(call)` runs in one transaction. `call(method, ...)` uses the method or its blocking twin."""

        async def call(method, *args, **kwargs):
            return getattr(method.__self__, f"{method.__name__}_sync")(connection, *args, **kwargs)

        def run():
            nonlocal connection
            with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
                connection.execute("PRAGMA synchronous = OFF")
                return asyncio.run(work(call))

        connection = None
        return await asyncio.to_thread(run)

    async def set_version(self, table, version):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute("UPDATE redrive_tables SET version = ? WHERE name = ?", (version, table))


class Postgres:
    def __init__(self, url, pool):
        self.database, self.pool = url, pool

    async def transact(self, work):
        async with self.pool.acquire() as connection, connection.transaction():
            return await work(lambda method, *args, **kwargs: method(connection, *args, **kwargs))

    async def set_version(self, table, version):
        await self.pool.execute("UPDATE redrive_tables SET version = $1 WHERE name = $2", version, table)


class Firestore:
    def __init__(self, project):
        self.database = client_for(project)

    async def transact(self, work):
        @firestore_v1.async_transactional
        async def run(transaction):
            return await work(lambda method, *args, **kwargs: method(transaction, *args, **kwargs))

        return await run(self.database.transaction(max_attempts=50))

    async def set_version(self, table, version):
        await self.database.collection("redrive_tables").document(table).update({"version": version})


@pytest.fixture(params=["sqlite", "postgres", "firestore"])
def kind(request):
    needs = {"sqlite": "tmp_path", "postgres": "postgres_database", "firestore": "firestore"}
    return request.param, request.getfixturevalue(needs[request.param])


@pytest.fixture
async def store(kind, monkeypatch):
    name, given = kind
    monkeypatch.setattr("redrive.outbox.stores.firestore.FirestoreOutbox.longest_poll", 0.05)
    if name == "postgres":
        async with asyncpg.create_pool(given, min_size=1, max_size=6) as pool:
            yield Postgres(given, pool)
    else:
        yield Sqlite(given / "shop.db") if name == "sqlite" else Firestore(given.project)


@pytest.fixture
async def outbox(store):
    async with Outbox(store.database, lease=1) as outbox:
        yield outbox


class Broker:
    """Stands in for a running app. `refuse` maps a body to the error that it meets."""

    def __init__(self):
        self.sent, self.refuse, self.tries = [], {}, []
        self.confirming = asyncio.Event()
        self.confirming.set()

    def publish(self, destination, body, *, key, headers):
        self.tries.append(body.decode())
        if not (error := self.refuse.get(body.decode())):
            self.sent.append(body.decode())
        return self._confirm(error)

    async def _confirm(self, error):
        await self.confirming.wait()
        if error:
            raise error


@pytest.fixture
def broker():
    return Broker()
