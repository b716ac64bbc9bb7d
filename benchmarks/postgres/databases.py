"""Gives each run a new database, filled by the contender's own publisher."""

import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import uvloop

from benchmarks.harness import Job, Measurement
from benchmarks.harness.data import orders
from benchmarks.harness.rows import scaled, shorten
from benchmarks.harness.stores import empty_store, query, settle


def prepare(quick: bool) -> AbstractContextManager[Job]:
    return nullcontext({"source": "orders", "group": "billing", "quick": quick})


@contextmanager
def stage(job: Job) -> Iterator[None]:
    """`job["queue"]` names a module with `fill` and `UNFINISHED`, and `job["size"]` is the backlog."""
    (size,) = scaled(job["quick"], [job["size"]])
    if job["quick"]:
        shorten(job)
    with empty_store("postgres") as url:
        job |= {"broker": url, "count": size}
        uvloop.run(pkgutil.resolve_name(job["queue"]).fill(job, orders(size)))
        settle(url)
        query(url, "CHECKPOINT")
        yield


def verify(job: Job, measurement: Measurement) -> None:
    """Every message was either handled and recorded as finished, or is still waiting."""
    unfinished = query(job["broker"], pkgutil.resolve_name(job["queue"]).UNFINISHED)
    if measurement.done + unfinished != job["count"]:
        raise RuntimeError(f"Of {job['count']:,} messages, {measurement.done:,} were handled and {unfinished:,} wait.")
