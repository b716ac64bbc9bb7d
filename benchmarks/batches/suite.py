"""Batches of 1,000 from one topic, at least once. All but Quix Streams write a batch with the same single statement.

In a name, `-diy` means that setting bad rows aside is code written for it here, and not the library's. Spring,
`faststream-diy` and `redrive-named` learn which row is bad from PostgreSQL's error; `redrive` is told nothing.
redrive gives a bad row its default retries, which its key waits for, and the peers set it aside at once.
"""

from benchmarks.batches.stages import verify_table, with_table
from benchmarks.contest.entries import doing, java
from benchmarks.contest.on_kafka import BACKLOG
from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.kafka import topics

_BATCH = 1000
_CONNECTIONS = 4
_SECONDS = 2.5
_REDRIVE: Job = {"consumer": {"concurrency": _CONNECTIONS}, "connections": _CONNECTIONS}


def _python(name: str, entry: str, warmup: float = 0.5, **settings: object) -> Contender:
    return Contender(name, f"benchmarks.{entry}", {"batch": _BATCH, "warmup": warmup, "seconds": _SECONDS, **settings})


def _against_the_best(ours: str, peers: tuple[str, ...], times: float) -> list[Target]:
    return [Target(ours, peers, at_least=times), Target(ours, peers, at_most=1, figure="peak_mb")]


def _storing(work: str, title: str, contenders: list[Contender], targets: list[Target]) -> Row:
    return Row(work, title, BACKLOG, doing(work, contenders), targets, with_table, verify_table, ["kafka", "postgres"])


_SPRING = java("spring-kafka", "SpringJdbc", (3, _SECONDS), 128, "Serial", threads=_CONNECTIONS, batch=_BATCH)
# It needs an older confluent-kafka than redrive does. A checkpoint holds about a batch for each partition.
_QUIX = Contender(
    "quix",
    "benchmarks.batches.with_quix:store",
    {"checkpoint": 12_000, "warmup": 0.5, "seconds": _SECONDS},
    requirement="quixstreams[postgresql]==3.28.1",
)

_UPSERTS = _storing(
    "upserts",
    "Kafka into PostgreSQL, batched upserts",
    [
        _python("redrive", "batches.with_redrive:store", **_REDRIVE),
        _python("bare", "batches.with_bare:store", connections=1),
        _python("faststream", "batches.with_faststream:store", connections=_CONNECTIONS),
        _QUIX,
        _SPRING,
    ],
    [
        Target("redrive", "bare", at_least=0.9),
        *_against_the_best("redrive", ("faststream", "quix", "spring-kafka"), 1),
    ],
)

_ISOLATING_PEERS = ("faststream-diy", "spring-kafka")
_BAD_ROWS = _storing(
    "bad-rows",
    "The same with one bad row in 1,000, which would stop the bare loop and Quix Streams",
    [
        # The warm-up outlasts a bad row's retries.
        _python("redrive", "batches.with_redrive:store", warmup=2, **_REDRIVE),
        _python("redrive-named", "batches.with_redrive:store_and_name", warmup=2, **_REDRIVE),
        _python("faststream-diy", "batches.with_faststream:store", connections=_CONNECTIONS),
        _SPRING,
    ],
    [*_against_the_best("redrive", _ISOLATING_PEERS, 2), Target("redrive-named", _ISOLATING_PEERS)],
)

_NOTHING = Row(
    "nothing",
    "A typed batch handler that does nothing",
    BACKLOG,
    doing(
        "nothing",
        [
            _python("redrive", "batches.with_redrive:nothing", consumer={}),
            _python("bare", "kafka.bare:consume"),
            _python("faststream", "batches.with_faststream:nothing"),
        ],
    ),
    [Target("redrive", "bare", at_least=0.7), *_against_the_best("redrive", ("faststream",), 1)],
    topics.stage,
    topics.verify,
    ["kafka"],
)

SUITE = Suite([_UPSERTS, _BAD_ROWS, _NOTHING], packages=["asyncpg", "confluent-kafka", "faststream", "msgspec"])
