"""What differs by broker runs on all three. What only the engine sees runs on Kafka, which hides the least."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType

from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.harness.rows import CEILING, CONSUME, WAITING
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues
from benchmarks.shapes.bodies import BODIES, encoded_as
from benchmarks.sqlite import files

_SITES: dict[str, ModuleType] = {"kafka": topics, "rabbitmq": queues, "sqlite": files}
_NOTHING: Job = {"work": "nothing", "seconds": 2}
_PEERS = ("pyrallel", "faststream", "dramatiq")
# These backlogs last about a second. With the largest bodies, the bare clients are quicker taking few at a time.
_SHORT_RUNS: dict[str, Job] = {"10KB": {"warmup": 0.2}, "900KB": {"warmup": 0, "prefetch": 50, "batch": 8}}
_BESIDE = {
    "kafka": {
        "bare": "benchmarks.kafka.bare:consume",
        "pyrallel": "benchmarks.kafka.with_pyrallel:consume",
        "faststream": "benchmarks.kafka.with_faststream:on_aiokafka",
    },
    "rabbitmq": {"bare": "benchmarks.rabbitmq.bare:consume", "dramatiq": "benchmarks.rabbitmq.with_dramatiq:consume"},
    "sqlite": {"commit-each": "benchmarks.sqlite.bare:consume"},
}
# For each: its title, its shape, and the backlog on Kafka, RabbitMQ and SQLite.
_INPUTS = {
    "100B": ("Bodies of 100 B", {"size": 100}, (800_000, 100_000, 300_000)),
    "10KB": ("Bodies of 10 KB", {"size": 10_000}, (100_000, 20_000, 40_000)),
    "900KB": ("Bodies of 900 KB", {"size": 900_000}, (2000, 400, 500)),
    "no-keys": ("No keys", {"keys": 0}, (800_000, 100_000, 300_000)),
    "hot-key": ("One key", {"keys": 1}, (800_000, 100_000, 300_000)),
    "million-keys": ("Keys drawn from a million", {"keys": 1_000_000}, (1_000_000, 100_000, 300_000)),
}


def _row(
    broker: str,
    name: str,
    title: str,
    prepare: object,
    contenders: Sequence[Contender],
    ceiling: str | float | None = "bare",
) -> Row:
    """redrive must be twice as quick as each peer. Its ratio to the rest is shown."""
    ours, *others = (one.name for one in contenders)
    targets = [
        Target(ours, other, at_least=2 if other in _PEERS else None, ceiling=ceiling if other in _PEERS else None)
        for other in others
    ]
    site, servers = _SITES[broker], [] if broker == "sqlite" else [broker]
    return Row(f"{broker}-{name}", title, prepare, contenders, targets, site.stage, site.verify, servers)


def _contender(who: str, entry: str, job: Job) -> Contender:
    # On RabbitMQ the others may stop with a prefetch of messages handled and not acknowledged.
    allowed = {} if who == "redrive" else {"unacknowledged": 5000}
    # FastStream's workers take a second to share the partitions out.
    warmup = max(job.get("warmup", 0), {"faststream": 1, "pyrallel": 0.5}.get(who, 0))
    return Contender(who, entry, allowed | job | {"warmup": warmup})


def _usual(broker: str, job: Job = _NOTHING) -> list[Contender]:
    return [_contender(who, entry, job) for who, entry in {"redrive": CONSUME, **_BESIDE[broker]}.items()]


def _with(function: str, job: Job, *names: str) -> list[Contender]:
    return [_contender(who, f"benchmarks.shapes.with_{who}:{function}", job) for who in names]


def _input_rows() -> Iterator[Row]:
    for number, (broker, site) in enumerate(_SITES.items()):
        for name, (title, shape, counts) in _INPUTS.items():
            job = _NOTHING | _SHORT_RUNS.get(name, {})
            yield _row(broker, name, title, site.backlog(counts[number], **shape), _usual(broker, job))
    for count in (1, 200):
        prepare = topics.backlog(800_000, partitions=count)
        yield _row("kafka", f"partitions-{count}", f"Partitions: {count}", prepare, _usual("kafka"))


def _handler_rows() -> Iterator[Row]:
    for name, title, job, ceiling in (
        ("plain", "A plain handler that does nothing", _NOTHING, None),
        ("plain-10ms", "A plain 10 ms handler, at most 256 at a time", WAITING | {"seconds": 2}, CEILING),
    ):
        contenders = _with("plain", job, "redrive", "pyrallel", "faststream")
        yield _row("kafka", name, title, topics.backlog(400_000), contenders, ceiling)
    for body in BODIES:
        contenders = _with("typed", _NOTHING | {"body": body, "seconds": 1.5}, "redrive", "bare", "pyrallel")
        coded = body.startswith(("avro", "cloudevents"))
        prepare = topics.backlog(250_000, records=encoded_as(body)) if coded else topics.backlog(600_000)
        yield _row("kafka", body, f"The body as {body}", prepare, contenders)
    for order in ("function", "partition", "none"):
        contenders = _with("ordered", _NOTHING | {"order": order}, "redrive", "pyrallel")
        yield _row("kafka", f"order-{order}", f"Order: {order}", topics.backlog(800_000), contenders)


def _publishing_rows() -> Iterator[Row]:
    job = {"work": "publish", "warmup": 0.5, "seconds": 2, "concurrency": 1000}
    (ours,) = _with("publishing", job, "redrive")
    by_default = replace(ours, name="redrive-64", options=job | {"concurrency": 64})
    for broker, count, others in (
        ("kafka", 900_000, _with("publishing", job, "bare", "pyrallel", "faststream")),
        ("rabbitmq", 80_000, _with("publishing_on_rabbitmq", job, "faststream")),
        ("sqlite", 250_000, []),
    ):
        title = "A handler that publishes, 1,000 at a time; and redrive with its default of 64"
        yield _row(broker, "publish", title, _SITES[broker].backlog(count), [ours, by_default, *others])


SUITE = Suite(
    [*_input_rows(), *_handler_rows(), *_publishing_rows()],
    packages=["aiokafka", "confluent-kafka", "dramatiq", "faststream", "fastavro", "pika", "pyrallel-consumer"],
)
