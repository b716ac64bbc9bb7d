"""Firestore has no row: the rate of a stand-in would say nothing about it."""

import asyncio
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory

from benchmarks.harness.plan import Contender, Row, Suite, Target
from benchmarks.outbox.databases import postgres_database
from benchmarks.outbox.relay import fill

DEPTH = 20_000


@contextmanager
def stage(job):
    job["count"] = DEPTH * job["times"] // (4 if job["quick"] else 1)
    with TemporaryDirectory() as folder:
        database = nullcontext(f"sqlite:///{folder}/shop.db") if job["store"] == "sqlite" else postgres_database()
        with database as job["database"]:
            job["broker"] = f"sqlite:///{folder}/broker.db"
            asyncio.run(fill(job))
            yield


def row(store, title):
    return Row(
        store,
        f"Relay a backlog of {DEPTH:,} keyed events, and one ten times as deep, from {title} to the SQLite broker",
        lambda quick: nullcontext({"store": store, "quick": quick, "seconds": 60}),
        [Contender(f"{times}x", "benchmarks.outbox.relay:drain", {"times": times}) for times in (1, 10)],
        [Target("10x", "1x", at_least=0.8)],
        stage=stage,
        servers=["postgres"] if store == "postgres" else [],
    )


SUITE = Suite([row("sqlite", "SQLite"), row("postgres", "PostgreSQL")], packages=["asyncpg"])
