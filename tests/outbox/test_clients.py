"""Each database client's transactions and errors."""

import asyncio
import sqlite3
from contextlib import closing

import asyncpg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from redrive import App, BadMessage, ConfigError, Headers, Message, Unavailable
from redrive.outbox import BadData, Contention, Inbox, Outbox, Outgoing, store_errors
from redrive.outbox.background import keep_trying
from redrive.telemetry.health import Health
from tests.outbox.firestore_standin import client_for, firestore_v1
from tests.outbox.fixtures import eventually


async def bodies(outbox):
    return [event.body for event in await outbox.events()]


@pytest.mark.parametrize("scheme", ["sqlite", "postgresql+psycopg"])
async def test_blocking_sqlalchemy(scheme, postgres_database, tmp_path):
    url = f"sqlite:///{tmp_path}/a.db" if scheme == "sqlite" else postgres_database.replace("postgresql", scheme)
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    async with Outbox(url) as outbox, Inbox(url, "shop") as inbox:
        with Session(engine) as session:
            outbox.add_sync(session, "orders", "undone", key="k")
            assert inbox.first_time_sync(session, "m")
        with Session(engine) as session, session.begin():
            outbox.add_sync(session, "orders", "session", key="k")
            assert inbox.first_time_sync(session, "m")
        with engine.begin() as connection:
            outbox.add_sync(connection, "orders", "connection")
            assert inbox.first_times_sync(connection, ["m", "n", "n"]) == [False, True, False]
        assert await bodies(outbox) == [b"session", b"connection"]


async def test_async_sqlalchemy(postgres_database):
    url = postgres_database.replace("postgresql", "postgresql+asyncpg")
    engine = create_async_engine(url, poolclass=sqlalchemy.NullPool)
    async with Outbox(url) as outbox, Inbox(url, "shop") as inbox:
        async with AsyncSession(engine) as session:
            await outbox.add(session, "orders", "undone")
            with pytest.raises(TypeError, match="Await the method"):
                outbox.add_sync(session, "orders", "wrong twin")
        async with AsyncSession(engine) as session, session.begin():
            await outbox.add(session, "orders", "session", key="k")
            assert await inbox.first_time(session, "m")
        async with engine.begin() as connection:
            await outbox.add(connection, "orders", "connection")
            assert await inbox.first_times(connection, ["m", "n", "n"]) == [False, True, False]
        assert await bodies(outbox) == [b"session", b"connection"]


async def test_blocking_firestore(firestore):
    @firestore_v1.transactional
    def once(transaction):
        if inbox.first_time_sync(transaction, "m"):
            outbox.add_sync(transaction, "orders", "once")

    database, blocking = client_for(firestore.project), client_for(firestore.project, firestore_v1.Client)
    async with Outbox(database) as outbox, Inbox(database, "shop") as inbox:
        once(blocking.transaction())
        once(blocking.transaction())
        assert await bodies(outbox) == [b"once"]


async def test_postgres_writers_of_one_key_are_relayed_in_the_order_of_their_commits(postgres_database):
    async def write(body, key):
        async with pool.acquire() as connection, connection.transaction():
            await outbox.add(connection, "orders", body, key=key)
        committed.append(body.encode())

    async def is_waiting():
        waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
        return second.done() or await pool.fetchval(waiting)

    committed = []
    async with Outbox(postgres_database) as outbox, asyncpg.create_pool(postgres_database, min_size=1) as pool:
        async with pool.acquire() as slow, slow.transaction():
            await outbox.add(slow, "orders", "first", key="k")
            second = asyncio.create_task(write("second", "k"))
            await write("other key", "j")
            await eventually(is_waiting)
            committed.append(b"first")
        await second
        assert committed == [b"other key", b"first", b"second"]
        assert [body for body in await bodies(outbox) if body != b"other key"] == [b"first", b"second"]


async def test_postgres_writers_of_the_same_keys_in_opposite_orders_do_not_deadlock(postgres_database):
    async def add(keys):
        async with pool.acquire() as connection, connection.transaction():
            await outbox.add_all(connection, [Outgoing("orders", f"{keys} {key}", key) for key in keys])

    async def both_wait():
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return await pool.fetchval(f"{sessions} AND wait_event_type = 'Lock'") == 2

    async with Outbox(postgres_database) as outbox, asyncpg.create_pool(postgres_database, min_size=1) as pool:
        async with pool.acquire() as connection, connection.transaction():
            await outbox.add(connection, "orders", "first", key="b")
            writers = asyncio.gather(add("abc"), add("cba"))
            await eventually(both_wait)
        await writers
        one, other = ([f"{keys} {key}".encode() for key in keys] for keys in ("abc", "cba"))
        assert await bodies(outbox) in ([b"first", *one, *other], [b"first", *other, *one])


async def test_a_write_outside_any_transaction_is_refused(postgres_database, tmp_path):
    async with Outbox(postgres_database) as outbox, asyncpg.create_pool(postgres_database, min_size=1) as pool:
        async with pool.acquire() as connection:
            with pytest.raises(RuntimeError, match="no transaction open"):
                await outbox.add(connection, "orders", "alone")
        with pytest.raises(TypeError, match="in a Pool"):
            await outbox.add(pool, "orders", "alone")
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as connection:
        outbox = Outbox(f"sqlite:///{tmp_path}/a.db")
        with pytest.raises(RuntimeError, match="BEGIN IMMEDIATE"):
            outbox.add_sync(connection, "orders", "alone")
        with pytest.raises(TypeError, match="_sync twin"):
            await outbox.add(connection, "orders", "alone")


def test_bad_settings_and_ids_are_explained():
    with pytest.raises(ConfigError, match="must be sqlite:///FILE") as raised:
        Outbox("mysql://me:secret@127.0.0.1/shop")
    assert "secret" not in str(raised.value)
    with pytest.raises(ConfigError, match="table's name"):
        Outbox("sqlite:///a.db", table='x"; DROP TABLE y')
    with pytest.raises(BadMessage, match="has no id"):
        Inbox("sqlite:///a.db", "shop").first_time_sync(None, Message(b"", None, Headers(), "orders", 1, False))


def test_sqlite_errors_are_sorted(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as one, closing(sqlite3.connect(tmp_path / "a.db", 0)) as other:
        one.execute("CREATE TABLE t (n UNIQUE)")
        one.execute("INSERT INTO t VALUES (1)")
        with pytest.raises(Contention, match="SQLITE_BUSY"), store_errors():
            other.execute("INSERT INTO t VALUES (2)")
        with pytest.raises(BadData), store_errors():
            one.execute("INSERT INTO t VALUES (1)")
        with pytest.raises(sqlite3.OperationalError), store_errors():
            one.execute("SELECT nonsense")
    with pytest.raises(Unavailable), store_errors():
        sqlite3.connect(tmp_path / "missing" / "a.db")


async def test_postgres_errors_are_sorted_without_their_values(postgres_database):
    one, other = await asyncpg.connect(postgres_database), await asyncpg.connect(postgres_database)
    await one.execute("CREATE TABLE t (name text UNIQUE); INSERT INTO t VALUES ('Jo Smith')")
    with pytest.raises(BadData, match="23505") as raised, store_errors():
        await one.execute("INSERT INTO t VALUES ('Jo Smith')")
    assert "Smith" not in str(raised.value) and raised.value.__cause__ is None
    await one.execute("BEGIN; LOCK t")
    with pytest.raises(Contention), store_errors():
        await other.execute("BEGIN; LOCK t NOWAIT")
    engine = sqlalchemy.create_engine(postgres_database.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    with pytest.raises(Contention), store_errors(), engine.begin() as connection:
        connection.exec_driver_sql("LOCK t NOWAIT")
    with pytest.raises(Unavailable), store_errors():
        await one.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    await other.close()


@pytest.mark.parametrize(
    ("method", "code", "sorted_as"),
    [
        ("Commit", "ABORTED", Contention),
        ("BatchGetDocuments", "ABORTED", Contention),
        ("BeginTransaction", "ABORTED", Contention),
        ("BatchGetDocuments", "RESOURCE_EXHAUSTED", Unavailable),
        ("BatchGetDocuments", "UNAVAILABLE", Unavailable),
        ("Commit", "DEADLINE_EXCEEDED", Unavailable),
        ("Commit", "INVALID_ARGUMENT", BadData),
    ],
)
async def test_firestore_errors_are_sorted(faulty_firestore, method, code, sorted_as):
    @firestore_v1.async_transactional
    async def touch(transaction):
        await client.document("a/b").get(transaction=transaction, retry=None)

    client = client_for(faulty_firestore.project)
    faulty_firestore.standin.fail(method, code, 100)
    with pytest.raises(sorted_as), store_errors():
        await touch(client.transaction())


async def test_background_work_stops_when_it_is_cancelled_as_a_firestore_transaction_begins(firestore):
    @firestore_v1.async_transactional
    async def nothing(transaction):
        pass

    client = client_for(firestore.project)
    work = asyncio.create_task(keep_trying(Health(), "The work", lambda: nothing(client.transaction())))
    await asyncio.sleep(0)
    work.cancel()
    with pytest.raises(asyncio.CancelledError):
        await work


async def test_a_failing_store_neither_stops_the_relay_nor_repeats_events(faulty_firestore, broker):
    client = client_for(faulty_firestore.project)
    async with Outbox(client) as outbox:
        batch = client.batch()
        await outbox.add(batch, "orders", "a1")
        await batch.commit()
        faulty_firestore.standin.fail("RunQuery", "UNAVAILABLE", 3)
        faulty_firestore.standin.fail("Commit", "ABORTED", 12, about="documents/redrive_outbox/")
        async with outbox.relaying(broker):
            await eventually(lambda: broker.sent and not faulty_firestore.standin.failures_left("Commit"))
        assert (broker.sent, await bodies(outbox)) == (["a1"], [])


async def test_events_that_pass_on_a_messages_headers_are_not_taken_for_its_repeats(tmp_path):
    database, marked = f"sqlite:///{tmp_path}/shop.db", []
    outbox, inbox = Outbox(database), Inbox(database, "shipping")
    app = App("shop", lifespan=lambda: outbox.relaying(app))

    @app.consumer("orders")
    def split(message: Message):
        with closing(sqlite3.connect(tmp_path / "shop.db", timeout=60)) as connection, connection:
            marked.append(inbox.first_time_sync(connection, message))
            for parcel in ("first", "second") if message.body == b"order" else ():
                outbox.add_sync(connection, "orders", parcel, headers=message.headers)

    async with inbox, app.running(f"sqlite:///{tmp_path}/broker.db"):
        await app.publish("orders", "order", headers={"outbox-id": "upstream"})
        await eventually(lambda: len(marked) == 3)
    assert marked == [True] * 3


@pytest.mark.parametrize("value", [{"name": "Ada"}, b"Ada"])
async def test_a_value_in_the_destinations_place_is_refused_and_not_quoted(value, tmp_path):
    async with Outbox(f"sqlite:///{tmp_path}/a.db") as outbox:
        with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
            connection.execute("BEGIN")
            with pytest.raises(ConfigError, match="before the value") as raised:
                outbox.add_sync(connection, value, "customers")
    assert "Ada" not in str(raised.value)
