"""One consumer process on a topic of 12 partitions."""

from benchmarks.harness import Contender, Row, Suite, Target
from benchmarks.harness.rows import CEILING, CONSUME, WAITING, own_rows
from benchmarks.kafka.topics import backlog, stage, verify

_PEERS = {
    "faststream-confluent": "benchmarks.kafka.with_faststream:on_confluent",
    "faststream-aiokafka": "benchmarks.kafka.with_faststream:on_aiokafka",
    "faststream-batches": "benchmarks.kafka.with_faststream:in_batches",
    "pyrallel": "benchmarks.kafka.with_pyrallel:consume",
}

_NOTHING = Row(
    "nothing",
    "A typed handler that does nothing",
    backlog(2_000_000),
    [
        Contender("redrive", CONSUME, {"work": "nothing", "seconds": 15}),
        Contender("bare", "benchmarks.kafka.bare:consume", {"work": "nothing"}),
        *(Contender(name, entry, {"work": "nothing", "warmup": 1, "seconds": 4}) for name, entry in _PEERS.items()),
    ],
    [
        Target("redrive", "bare", at_least=0.3),
        Target("redrive", "faststream-confluent", at_least=25),
        Target("redrive", "faststream-aiokafka", at_least=25),
        Target("redrive", "pyrallel", at_least=5),
        Target("redrive", "faststream-batches"),
    ],
    stage,
    verify,
)

_TEN_MS = Row(
    "10ms",
    "A 10 ms async handler, at most 256 at a time",
    backlog(400_000),
    [Contender(name, entry, WAITING) for name, entry in {"redrive": CONSUME, **_PEERS}.items()],
    [Target("redrive", CEILING, at_least=0.9), *(Target("redrive", name) for name in _PEERS)],
    stage,
    verify,
)

SUITE = Suite(
    [_NOTHING, _TEN_MS, *own_rows(_NOTHING, backlog, short=300_000)],
    servers=["kafka"],
    packages=["aiokafka", "confluent-kafka", "faststream", "msgspec", "pyrallel-consumer"],
)
