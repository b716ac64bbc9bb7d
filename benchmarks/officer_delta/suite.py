"""Deltas on 12 partitions, each of which costs one call to a local API that takes 10 ms."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Contender, Job, Measurement, Row, Suite, Target
from benchmarks.harness.data import PARTITIONS
from benchmarks.harness.services import BARE, Subject, endpoint, row_for
from benchmarks.kafka.topics import backlog, count_committed, stage
from benchmarks.officer_delta.deltas import delta
from redrive_services.officer_delta.delta import CODEC
from tools.spring import peer_command

_OURS = "benchmarks.officer_delta.runs:ours"
# What twelve threads can do at 10 ms a call, however good their client.
_THREAD_LIMIT = PARTITIONS / 0.010


def _records(count: int) -> Iterator[tuple[bytes, bytes]]:
    """Nobody reads the keys. Without them the producer fills a few partitions, and most of Spring's threads idle."""
    peer_command("KafkaPut")  # Built now, and not within a run's time limit.
    return ((b"%d" % number, CODEC.encode(delta(number))[0]) for number in range(count))


def _verify(job: Job, measurement: Measurement) -> None:
    """Records finish out of order, so at the stop the committed offsets are behind the calls."""
    if not 0 < (settled := count_committed(job)) <= measurement.done:
        raise RuntimeError(f"The API answered {measurement.done:,} calls, but {settled:,} records are committed.")


_TEN_MS = Row(
    "10ms",
    "officer-delta against an API that takes 10 ms",
    backlog(120_000, records=_records),
    [
        Contender("redrive", _OURS, {"concurrency": 128, "warmup": 1}),
        Contender("redrive-12", _OURS, {"concurrency": PARTITIONS, "warmup": 1}),
        # The JVM needs time to compile, and its threads to share the partitions.
        Contender("spring", "benchmarks.officer_delta.runs:spring", {"warmup": 8}),
    ],
    [Target("redrive", "spring", at_least=2), Target("redrive", _THREAD_LIMIT), Target("redrive-12", "spring")],
    stage,
    _verify,
)

_HEALTHCHECK = "/officer-delta-processor/healthcheck"
_WEB = Subject(
    "officer-delta",
    lambda store, rows: None,
    [BARE, endpoint("health", f"GET {_HEALTHCHECK}", effect="ignores")],
    service="officer-delta",
    probe=_HEALTHCHECK,
    environment=lambda port: {"API_URL": f"http://127.0.0.1:{port}"},
)
_HEALTH = replace(row_for(_WEB, "health", "sqlite", [1000]), title="officer-delta's one endpoint. It has no store.")

SUITE = Suite([_TEN_MS, _HEALTH], servers=["kafka"], packages=["aiohttp", "confluent-kafka", "fastavro", "msgspec"])
