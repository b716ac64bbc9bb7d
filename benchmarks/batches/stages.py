"""Gives each run an empty table, and checks what the run left in it and in Kafka."""

import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from benchmarks.batches.table import CREATE, REFUSE_BAD_ROWS, UPSERT, is_bad
from benchmarks.contest.stages import on_kafka
from benchmarks.harness import Job, Measurement
from benchmarks.harness.data import PARTITIONS
from benchmarks.harness.stores import empty_store, query
from benchmarks.kafka.topics import committed_offsets, read_topic

# For each topic, the numbers of the orders in each partition. Reading them back takes seconds, so it is done once.
_numbers: dict[str, list[array]] = {}


@contextmanager
def with_table(job: Job) -> Iterator[None]:
    with on_kafka(job), empty_store("postgres") as url:
        query(url, CREATE)
        if job["work"] == "bad-rows":
            query(url, REFUSE_BAD_ROWS)
            if job["quick"]:
                job["warmup"] = 2  # A shorter run would end before redrive's first bad row had used up its retries.
        job["database"] = url
        if "java" in job:
            parts = urlsplit(url)
            login = f"user={parts.username}&password={parts.password or ''}"
            jdbc = f"jdbc:postgresql://{parts.hostname}:{parts.port or 5432}{parts.path}?{login}"
            job["java"] = job["java"] | {"jdbc": jdbc, "upsert": re.sub(r"\$\d", "?", UPSERT)}
        yield


def verify_table(job: Job, measurement: Measurement) -> None:
    stored = set(query(job["database"], "SELECT array_agg(number) FROM orders") or ())
    letters = [order for _, order in read_topic(job, job["errors"])]
    if good := sum(job["work"] != "bad-rows" or not is_bad(order) for order in letters):
        raise RuntimeError(f"{good:,} good rows were set aside.")
    set_aside = {order.number for order in letters}
    check_rows(_committed_numbers(job), stored, set_aside, measurement.done)
    if job["work"] == "bad-rows":
        if not set_aside:
            raise RuntimeError("No bad row was set aside.")
        measurement.figures.update(stored=len(stored), set_aside=len(set_aside))


def check_rows(committed: set[int], stored: set[int], set_aside: set[int], counted: int) -> None:
    """A run stops part of the way through its topic, so it answers for the messages below its committed offsets."""
    if not committed:
        raise RuntimeError("No offset was committed.")
    if lost := committed - stored - set_aside:
        raise RuntimeError(f"{len(lost):,} committed messages are neither in the table nor set aside.")
    if counted > len(stored):
        raise RuntimeError(f"{counted:,} rows were counted, but the table holds {len(stored):,}.")


def _committed_numbers(job: Job) -> set[int]:
    if (topic := job["source"]) not in _numbers:
        partitions = [array("i") for _ in range(PARTITIONS)]
        for partition, order in read_topic(job, topic):
            partitions[partition].append(order.number)
        _numbers[topic] = partitions
    ends = committed_offsets(job)
    return {number for numbers, end in zip(_numbers[topic], ends, strict=True) for number in numbers[:end]}
