"""Fills an outbox, and drains it into the SQLite broker."""

import sqlite3
from contextlib import closing
from itertools import islice

import asyncpg

from benchmarks.harness.data import orders
from redrive import App
from redrive.outbox import Outbox

_A_TRANSACTION = 1000


async def fill(job):
    events = orders(job["count"])
    async with Outbox(job["database"]) as outbox:
        if job["store"] == "sqlite":
            with closing(sqlite3.connect(job["database"].removeprefix("sqlite:///"))) as connection, connection:
                connection.execute("PRAGMA journal_mode = WAL")
                for key, body in events:
                    outbox.add_sync(connection, "orders", body, key=key)
            return
        async with asyncpg.create_pool(job["database"], min_size=1) as pool, pool.acquire() as connection:
            while batch := list(islice(events, _A_TRANSACTION)):
                async with connection.transaction():
                    for key, body in batch:
                        await outbox.add(connection, "orders", body, key=key)


async def drain(job, meter):
    """An event counts once the store has recorded it as sent."""
    app, outbox = App("shop"), Outbox(job["database"])
    settle = outbox._store.settle

    async def counted(term, done, holds):
        await settle(term, done, holds)
        meter.tick(len(done))

    outbox._store.settle = counted
    async with app.running(job["broker"]), outbox.relaying(app):
        await meter.finished()
    if (left := (await outbox.snapshot()).depth) > job["count"] - meter.done:
        raise RuntimeError(f"{meter.done:,} events were counted, but {left:,} are left.")
    await outbox.__aexit__()
