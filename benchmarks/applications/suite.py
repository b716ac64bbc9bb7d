"""One consumer process on Kafka, with a handler that does nothing: where any overhead shows most."""

from benchmarks.harness import Contender, Row, Suite, Target
from benchmarks.harness.rows import CONSUME
from benchmarks.kafka.topics import backlog, stage, verify

_JOB = {"work": "nothing", "seconds": 8}
_PEER = {"work": "nothing", "warmup": 1, "seconds": 4}

_LAYERED = Row(
    "layered",
    "One middleware, one dependency and dispatch by a field, around a handler that does nothing",
    backlog(2_000_000),
    [
        Contender("redrive", "benchmarks.applications.with_redrive:consume", _JOB),
        Contender("generators", "benchmarks.applications.with_redrive:with_generators", _JOB),
        Contender("handler-alone", CONSUME, _JOB),
        Contender("faststream-confluent", "benchmarks.applications.with_faststream:on_confluent", _PEER),
        Contender("faststream-aiokafka", "benchmarks.applications.with_faststream:on_aiokafka", _PEER),
    ],
    [
        Target("redrive", "handler-alone", at_least=0.5),
        Target("generators", "handler-alone"),
        Target("redrive", "faststream-confluent", at_least=10),
        Target("redrive", "faststream-aiokafka", at_least=10),
    ],
    stage,
    verify,
)

SUITE = Suite([_LAYERED], servers=["kafka"], packages=["aiokafka", "confluent-kafka", "faststream", "msgspec"])
