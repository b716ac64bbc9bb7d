import asyncio
import os
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import pika

from benchmarks.harness.plan import Contender, Row, Suite, Target
from benchmarks.outbox.databases import postgres_database, query
from benchmarks.respondent_data import ingest, records
from redrive.telemetry.health import Health

OURS, BARE = (f"benchmarks.respondent_data.lookups:{name}" for name in ("redrive", "starlette"))
FASTSTREAM = "benchmarks.respondent_data.ingest:faststream"


@contextmanager
def stocked(quick):
    sizes = [1000, 10_000] if quick else [10_000, 1_000_000]
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{size}.db") for size in sizes]
        for file, size in zip(files, sizes, strict=True):
            records.stock(file, size)
        timing = {"seconds": 0.5, "warmup": 0.1} if quick else {"seconds": 3, "warmup": 0.5}
        yield {"sizes": sizes, "files": list(map(str, files)), "size": 1, "connections": 64, **timing}


def backlog(quick):
    return nullcontext({"broker": os.environ["RABBITMQ_URL"], "quick": quick, "seconds": 5})


@contextmanager
def queued(job):
    job["count"] //= 10 if job["quick"] else 1
    with postgres_database() as job["store"]:
        try:
            asyncio.run(ingest.fill(job))
            yield
        finally:
            app = ingest.service_for(job).app
            plan = app.broker(job["broker"], None, Health()).plan([it.subscription for it in app.consumers])
            with pika.BlockingConnection(pika.URLParameters(job["broker"])) as connection:
                for queue in (resource.name for resource in plan if resource.kind == "queue"):
                    connection.channel().queue_delete(queue)


def all_stored(job, measurement):
    if (stored := query(job["store"], "SELECT count(*) FROM cases")) < measurement.done:
        raise RuntimeError(f"{measurement.done:,} events were counted, but only {stored:,} cases are stored.")


SUITE = Suite(
    [
        Row(
            "look-up",
            "GET /cases/uprn/…, and GET /uacs/… with its event, among 1,000,000 cases on SQLite; 64 connections",
            stocked,
            [
                Contender("case", OURS, {"path": "case"}),
                Contender("case among 10,000", OURS, {"path": "case", "size": 0}),
                Contender("uac", OURS, {"path": "uac"}),
                Contender("bare Starlette", BARE),
            ],
            [
                Target("case", "bare Starlette", at_least=0.25),
                Target("case among 10,000", "case", at_most=1.3),
                Target("uac", "bare Starlette", at_least=0.15),
            ],
        ),
        Row(
            "ingest",
            "Case events from RabbitMQ into PostgreSQL",
            backlog,
            [
                Contender("redrive", "benchmarks.respondent_data.ingest:redrive", {"count": 50_000}),
                Contender("FastStream", FASTSTREAM, {"count": 12_000, "prefetch": 100, "pool": 20}),
            ],
            [Target("redrive", "FastStream", at_least=3)],
            stage=queued,
            verify=all_stored,
            servers=["rabbitmq", "postgres"],
        ),
    ],
    packages=["asyncpg", "faststream", "litestar", "starlette", "uvicorn"],
)
