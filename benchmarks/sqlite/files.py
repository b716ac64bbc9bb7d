"""Fills a broker's file once, and gives each run its own copy.

Files go in the temporary folder. Set TMPDIR to a real disk if that is in memory, where a commit costs nothing.
"""

import asyncio
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import uvloop

from benchmarks.harness import Job, Measurement
from benchmarks.harness.data import in_batches, orders
from benchmarks.harness.rows import scaled, shorten
from benchmarks.harness.workloads import check_published
from redrive import App

_SOURCE, _GROUP = "orders", "billing"


def backlog(*sizes: int, **shape: int) -> Callable[[bool], AbstractContextManager[Job]]:
    @contextmanager
    def prepare(quick: bool) -> Iterator[Job]:
        with tempfile.TemporaryDirectory() as folder:
            files = [(f"{folder}/{size}.db", size) for size in scaled(quick, sizes)]
            for path, size in files:
                uvloop.run(fill(f"sqlite:///{path}", orders(size, **shape)))
            yield {"source": _SOURCE, "sink": "receipts", "group": _GROUP, "files": files, "quick": quick}

    return prepare


@contextmanager
def stage(job: Job) -> Iterator[None]:
    original, job["count"] = job["files"][job.get("backlog", 0)]
    if job["quick"]:
        shorten(job)
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(original, Path(folder, "broker.db"))
        with open(path, "rb") as copy:
            os.fsync(copy.fileno())  # Or the run's first commit would wait for the whole copy.
        job |= {"path": str(path), "broker": f"sqlite:///{path}"}
        yield


def verify(job: Job, measurement: Measurement) -> None:
    """Every message was handled, is still pending or, in the faulty mix, is among the 1% that are dead letters."""
    with closing(sqlite3.connect(job["path"])) as connection:
        (pending,) = connection.execute(
            "SELECT count(*) FROM redrive_pending JOIN redrive_queues ON queue = redrive_queues.id "
            "WHERE topic = (SELECT id FROM redrive_topics WHERE name = ?)",
            (_SOURCE,),
        ).fetchone()
        published = dict(connection.execute("SELECT name, published FROM redrive_topics"))
    dead = published[f"{_SOURCE}.{_GROUP}.error"]
    if job["work"] == "publish":
        check_published(published.get(job["sink"], 0), measurement)
    least, most = (0 if job["quick"] else 0.008, 0.012) if job["work"] == "faulty" else (0, 0)
    if measurement.done + pending + dead != job["count"] or not least <= dead / measurement.done <= most:
        raise RuntimeError(
            f"Of {job['count']:,} messages, {measurement.done:,} were handled, {pending:,} are pending "
            f"and {dead:,.0f} are dead letters."
        )


async def fill(url: str, records: Iterable[tuple[bytes | None, bytes]]) -> None:
    subscriber = App(_GROUP)

    @subscriber.consumer(_SOURCE)
    async def idle(body: bytes) -> None: ...

    async with subscriber.running(broker=url):
        pass  # It leaves its queue behind.
    publisher = App("publisher")
    async with publisher.running(broker=url):
        for batch in in_batches(records, 5000):
            await asyncio.gather(*(publisher.publish(_SOURCE, body, key=key) for key, body in batch))
