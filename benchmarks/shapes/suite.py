"""What differs by broker runs on all three. What only the engine sees runs on Kafka, which hides the least."""

from collections.abc import Iterator, Sequence
from types import ModuleType

from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.harness.rows import CEILING, CONSUME, WAITING
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues
from benchmarks.shapes.bodies import BODIES, encoded_as
from benchmarks.sqlite import files

_SITES: dict[str, ModuleType] = {"kafka": topics, "rabbitmq": queues, "sqlite": files}
_HANDLERS, _FORWARDING = "benchmarks.shapes.handlers", "benchmarks.shapes.forwarding"
_NOTHING: Job = {"work": "nothing", "seconds": 2}
# RabbitMQ's others may stop with a prefetch of messages handled and not acknowledged.
_OTHERS: Job = {"unacknowledged": 5000}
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
    "900KB": ("Bodies of 900 KB", {"size": 900_000}, (1200, 400, 500)),
    "no-keys": ("No keys", {"keys": 0}, (800_000, 100_000, 300_000)),
    "hot-key": ("One key", {"keys": 1}, (800_000, 100_000, 300_000)),
    "million-keys": ("Keys drawn from a million", {"keys": 1_000_000}, (1_000_000, 100_000, 300_000)),
}


def _row(
    broker: str, name: str, title: str, prepare: object, contenders: Sequence[Contender], ceiling: str | float = "bare"
) -> Row:
    """redrive must be twice as quick as each peer. Its ratio to the rest is shown."""
    peers = ("pyrallel", "faststream", "dramatiq")
    ours, *others = (one.name for one in contenders)
    targets = [
        Target(ours, other, at_least=2 if other in peers else None, ceiling=ceiling if other in peers else None)
        for other in others
    ]
    site, servers = _SITES[broker], [] if broker == "sqlite" else [broker]
    return Row(f"{broker}-{name}", title, prepare, contenders, targets, site.stage, site.verify, servers)


def _usual(broker: str, job: Job = _NOTHING) -> list[Contender]:
    others = [Contender(name, entry, job | _OTHERS) for name, entry in _BESIDE[broker].items()]
    return [Contender("redrive", CONSUME, job), *others]


def _input_rows() -> Iterator[Row]:
    for number, (broker, site) in enumerate(_SITES.items()):
        for name, (title, shape, counts) in _INPUTS.items():
            job = _NOTHING | ({"prefetch": 50} if name == "900KB" else {})
            yield _row(broker, name, title, site.backlog(counts[number], **shape), _usual(broker, job))
    for count in (1, 200):
        prepare = topics.backlog(800_000, partitions=count)
        yield _row("kafka", f"partitions-{count}", f"Partitions: {count}", prepare, _usual("kafka"))


def _plain_rows() -> Iterator[Row]:
    entries = {"redrive": "plain", "pyrallel": "plain_pyrallel", "faststream": "plain_faststream"}
    for name, title, job in (
        ("plain", "A plain handler that does nothing", _NOTHING),
        ("plain-10ms", "A plain 10 ms handler, at most 256 at a time", WAITING | {"seconds": 2}),
    ):
        contenders = [Contender(who, f"{_HANDLERS}:{entry}", job) for who, entry in entries.items()]
        yield _row("kafka", name, title, topics.backlog(400_000), contenders, CEILING if "10ms" in name else "bare")


def _body_rows() -> Iterator[Row]:
    entries = {"redrive": "typed", "bare": "typed_bare", "pyrallel": "typed_pyrallel"}
    for body in BODIES:
        job = _NOTHING | {"body": body, "seconds": 1.5}
        contenders = [Contender(who, f"{_HANDLERS}:{entry}", job) for who, entry in entries.items()]
        coded = body.startswith(("avro", "cloudevents"))
        prepare = topics.backlog(200_000, records=encoded_as(body)) if coded else topics.backlog(600_000)
        yield _row("kafka", body, f"The body as {body}", prepare, contenders)


def _order_rows() -> Iterator[Row]:
    for order in ("function", "partition", "none"):
        job = _NOTHING | {"order": order}
        contenders = [
            Contender("redrive", f"{_HANDLERS}:ordered", job),
            # It cannot order by a function of the body, so there it orders by key.
            Contender(
                "pyrallel", f"{_HANDLERS}:ordered_pyrallel", job | ({"order": "key"} if order == "function" else {})
            ),
        ]
        yield _row("kafka", f"order-{order}", f"Order: {order}", topics.backlog(800_000), contenders)


def _forwarding_rows() -> Iterator[Row]:
    beside = {
        "kafka": {"bare": "bare_kafka", "pyrallel": "pyrallel_kafka", "faststream": "faststream_kafka"},
        "rabbitmq": {"faststream": "faststream_rabbitmq"},
        "sqlite": {},
    }
    job = {"work": "publish", "warmup": 0.3, "seconds": 2, "concurrency": 1000}
    for (broker, site), count in zip(_SITES.items(), (800_000, 80_000, 250_000), strict=True):
        contenders = [
            Contender("redrive", f"{_FORWARDING}:with_redrive", job),
            Contender("redrive-64", f"{_FORWARDING}:with_redrive", job | {"concurrency": 64}),
            *(Contender(who, f"{_FORWARDING}:{entry}", job | _OTHERS) for who, entry in beside[broker].items()),
        ]
        title = "A handler that publishes, 1,000 at a time; and redrive with its default of 64"
        yield _row(broker, "publish", title, site.backlog(count), contenders)


SUITE = Suite(
    [*_input_rows(), *_plain_rows(), *_body_rows(), *_order_rows(), *_forwarding_rows()],
    packages=["aiokafka", "confluent-kafka", "dramatiq", "faststream", "fastavro", "pika", "pyrallel-consumer"],
)
