"""Fills redrive's queue. Its consumer is the one that every suite uses."""

from collections.abc import Iterable

from benchmarks.harness import Job
from benchmarks.sqlite.files import fill as fill_broker

UNFINISHED = "SELECT count(*) FROM redrive_broker.pending"


async def fill(job: Job, records: Iterable[tuple[bytes | None, bytes]]) -> None:
    await fill_broker(job["broker"], records)
