"""One consumer process, on a server with its default durability. Only redrive keeps each key in order."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.delay.suite import kept_pace
from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.harness.rows import CONSUME
from benchmarks.harness.stores import empty_store
from benchmarks.harness.workloads import CALL_SECONDS
from benchmarks.postgres.databases import prepare, stage, verify

_CONCURRENCY = 128
# These were the quickest of the settings tried, for each kind of work.
_PROCRASTINATE: Job = {"size": 30_000, "workers": 8, "pool": 16}
_PEERS: dict[str, dict[str, Job]] = {
    "pgqueuer": {
        "nothing": {"size": 300_000, "batch": 500, "fetched": 4000},
        "10ms": {"size": 150_000, "batch": 100, "fetched": 1000},
    },
    "procrastinate": {"nothing": _PROCRASTINATE, "10ms": _PROCRASTINATE},
}


def _ours(name: str, job: Job) -> Contender:
    return Contender(name, CONSUME, job | {"queue": "benchmarks.postgres.with_redrive"})


def _everyone(job: Job, size: int) -> list[Contender]:
    contenders = [_ours("redrive", job | {"size": size})]
    for name, tuning in _PEERS.items():
        module = f"benchmarks.postgres.with_{name}"
        contenders.append(Contender(name, f"{module}:consume", job | tuning[job["work"]] | {"queue": module}))
    return contenders


@contextmanager
def _stage_empty(job: Job) -> Iterator[None]:
    with empty_store("postgres") as job["broker"]:
        yield


_ROWS = [
    Row(
        "nothing",
        "A typed handler that does nothing",
        prepare,
        _everyone({"work": "nothing", "seconds": 10}, 500_000),
        [Target("redrive", peer, at_least=3) for peer in _PEERS],
        stage,
        verify,
    ),
    Row(
        "10ms",
        f"A 10 ms async handler, at most {_CONCURRENCY} at a time",
        prepare,
        _everyone({"work": "10ms", "concurrency": _CONCURRENCY, "warmup": 1, "seconds": 5}, 150_000),
        [Target("redrive", _CONCURRENCY / CALL_SECONDS, at_least=0.9), *(Target("redrive", peer) for peer in _PEERS)],
        stage,
        verify,
    ),
    Row(
        "idle",
        "From publishing to the handler, at 40 messages a second",
        prepare,
        [
            Contender(
                "redrive",
                "benchmarks.delay.receivers:with_redrive",
                {"work": "nothing", "rate": 40, "warmup": 2, "seconds": 15},
            )
        ],
        [Target("redrive", at_most=20, figure="p99_ms")],
        _stage_empty,
        kept_pace,
    ),
    Row(
        "backlog",
        "A backlog ten times as long, drained by a handler that does nothing",
        prepare,
        [
            _ours(name, {"work": "nothing", "seconds": 120, "size": size})
            for name, size in (("short", 200_000), ("long", 2_000_000))
        ],
        [Target("long", "short", at_least=1 / 1.3)],
        stage,
        verify,
    ),
]

SUITE = Suite(_ROWS, servers=["postgres"], packages=["asyncpg", "pgqueuer", "procrastinate"])
