import asyncio
import os
from contextlib import ExitStack, contextmanager, nullcontext
from tempfile import TemporaryDirectory

from benchmarks.harness.plan import Contender, Row, Suite, Target
from benchmarks.kafka.topics import delete_topics
from benchmarks.missions import commands, load, records
from benchmarks.outbox.databases import postgres_database

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "infinispan": "Infinispan"}
BARE = "bare Starlette"


@contextmanager
def empty_store(job):
    with ExitStack() as stack:
        if job["kind"] == "sqlite":
            job["store"] = f"sqlite:///{stack.enter_context(TemporaryDirectory())}/missions.db"
        elif job["kind"] == "postgres":
            job["store"] = stack.enter_context(postgres_database())
        else:
            job["store"] = f"{os.environ['INFINISPAN_URL']}/benchmark"
            asyncio.run(records.stock(job["store"], 0))
        yield


@contextmanager
def queued(job):
    with empty_store(job):
        try:
            asyncio.run(commands.fill(job))
            yield
        finally:
            delete_topics(f"{job['run']}.")


def all_stored(job, measurement):
    async def count():
        async with records.opened(job["store"]) as store:
            return len(await store.documents())

    if (stored := asyncio.run(count())) < measurement.done:
        raise RuntimeError(f"{measurement.done:,} commands were counted, but only {stored:,} missions are stored.")


def endpoint_row(endpoint):
    def prepare(quick):
        timing = {"seconds": 0.5, "warmup": 0.1} if quick else {"seconds": 2, "warmup": 0.5}
        return nullcontext({"endpoint": endpoint, "rows": 100, "connections": 8, "kind": "sqlite", **timing})

    # Health does not touch the store.
    stores, scales = ({"sqlite": "SQLite"}, [1]) if endpoint == "health" else (STORES, [1, 10])
    ours = [
        Contender(f"{name} {scale}x", "benchmarks.missions.load:redrive", {"kind": kind, "scale": scale})
        for kind, name in stores.items()
        for scale in scales
    ]
    return Row(
        endpoint,
        f"{load.REQUESTS[endpoint].format('…')} with 100 missions stored (1x) and 1,000 (10x); 8 connections",
        prepare,
        [*ours, Contender(BARE, "benchmarks.missions.load:starlette")],
        [Target(f"{name} 1x", BARE) for name in stores.values()]
        + [Target(f"{name} 10x", f"{name} 1x") for name in stores.values() if 10 in scales],
        stage=empty_store,
    )


def backlog(quick):
    sizes = {"count": 3000, "seconds": 1, "warmup": 0.2} if quick else {"count": 20_000, "seconds": 5, "warmup": 1}
    return nullcontext({"broker": os.environ["KAFKA_URL"], **sizes})


SUITE = Suite(
    [
        *map(endpoint_row, load.REQUESTS),
        Row(
            "commands",
            "Commands on 15 Kafka partitions, each routed by a local stub, stored and announced",
            backlog,
            [Contender(name, "benchmarks.missions.commands:redrive", {"kind": kind}) for kind, name in STORES.items()],
            # What one MapBox account allows, a second.
            [Target(name, 5) for name in STORES.values()],
            stage=queued,
            verify=all_stored,
            servers=["kafka"],
        ),
    ],
    servers=["postgres", "infinispan"],
    packages=["aiohttp", "asyncpg", "litestar", "starlette", "uvicorn"],
)
