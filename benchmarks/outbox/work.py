"""Transactions that add an event or a mark, one at a time; and the relay, into the SQLite broker."""

import asyncio
import itertools
import uuid
from contextlib import asynccontextmanager, closing
from tempfile import TemporaryDirectory

import asyncpg

from benchmarks.harness.data import orders
from benchmarks.harness.stores import is_sqlite, numbers, query, settle, sqlite_connection
from redrive import App
from redrive.outbox import Inbox, Outbox, Outgoing

_A_TRANSACTION = 1000
_SALE = "INSERT INTO sales VALUES (1)"


def stock(store, rows):
    """That many unsent events, and as many marks."""

    async def create():
        async with Outbox(store), Inbox(store, "shipping"):
            pass

    async def add_events():
        events = (Outgoing("orders", body, key) for key, body in orders(rows))
        async with _transactions(store) as transact:
            while batch := list(itertools.islice(events, _A_TRANSACTION)):
                await transact(Outbox(store), "add_all", batch)

    if is_sqlite(store):
        query(store, "PRAGMA journal_mode = WAL")
    asyncio.run(create())
    query(store, "CREATE TABLE IF NOT EXISTS sales (pence INTEGER)")
    for table in "redrive_outbox", "redrive_inbox":
        query(store, f"DELETE FROM {table}")
    digest = "lower(hex(randomblob(16)))" if is_sqlite(store) else "md5(CAST(n AS TEXT))"
    query(store, f"{numbers(rows)} INSERT INTO redrive_inbox SELECT {digest}, 1e10 FROM numbers")
    asyncio.run(add_events())
    settle(store)


@asynccontextmanager
async def _transactions(store):
    """Gives `transact`, which commits one row of the user's own, and with it a call of `box`'s method."""

    async def in_sqlite(box, method, *arguments, **options):
        with connection:
            connection.execute(_SALE)
            if box:
                getattr(box, f"{method}_sync")(connection, *arguments, **options)

    async def in_postgres(box, method, *arguments, **options):
        async with connection.transaction():
            await connection.execute("INSERT INTO sales VALUES ($1)", 1)
            if box:
                await getattr(box, method)(connection, *arguments, **options)

    if is_sqlite(store):
        with closing(sqlite_connection(store)) as connection:
            yield in_sqlite
    else:
        async with asyncpg.create_pool(store, min_size=1) as pool, pool.acquire() as connection:
            yield in_postgres


async def _repeat(job, meter, work):
    events = itertools.cycle(list(orders(1000)))
    async with _transactions(job["store"]) as transact:
        while not meter.over:
            meter.tick(await work(transact, events) or 1)


async def alone(job, meter):
    await _repeat(job, meter, lambda transact, _: transact(None, None))


async def add(job, meter):
    async def work(transact, events):
        await transact(
            outbox, "add_all", [Outgoing("orders", body, key) for key, body in itertools.islice(events, each)]
        )
        return each

    outbox, each = Outbox(job["store"]), job["events"]
    await _repeat(job, meter, work)


async def mark(job, meter):
    inbox = Inbox(job["store"], "shipping")
    await _repeat(job, meter, lambda transact, _: transact(inbox, "first_time", uuid.uuid4().hex))


async def relay(job, meter):
    """An event counts once the store has recorded it as sent."""

    async def counted(term, done, holds):
        await settle(term, done, holds)
        meter.tick(len(done))

    app, outbox = App("shop"), Outbox(job["store"])
    settle, outbox._store.settle = outbox._store.settle, counted
    with TemporaryDirectory() as folder:
        async with app.running(f"sqlite:///{folder}/broker.db"), outbox.relaying(app):
            await meter.finished()
