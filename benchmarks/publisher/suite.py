"""`Publisher` and the bare client, on Kafka and RabbitMQ, one message at a time and pipelined."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues

_HERE = "benchmarks.publisher.senders"
_COUNT = 5_000_000


@contextmanager
def _empty_topic(job: Job) -> Iterator[None]:
    job |= {"source": f"{job['run']}.sink", "count": _COUNT}
    topics.create_topic(job["source"])
    try:
        yield
    finally:
        topics.delete_topics(job["source"])


def _rows(like: Row, bare: str) -> Iterator[Row]:
    for name, title, in_flight in (("one", "one at a time", 1), ("pipelined", "1,000 in flight", 1000)):
        job: Job = {"publishes": True, "in_flight": in_flight, "warmup": 1, "seconds": 3}
        ours = {"async": f"{_HERE}:awaiting"} | ({"sync": f"{_HERE}:blocking"} if in_flight == 1 else {})
        yield replace(
            like,
            name=f"{like.name}-{name}",
            title=f"Confirmed publishing to {like.title}, {title}",
            contenders=[Contender(each, entry, job) for each, entry in (ours | {"bare": bare}).items()],
            targets=[Target(each, "bare", at_least=0.7) for each in ours],
        )


_KAFKA = Row("kafka", "Kafka", topics.backlog(), [], [], _empty_topic, topics.verify_published, ["kafka"])
_RABBITMQ = Row("rabbitmq", "RabbitMQ", queues.backlog(_COUNT), [], [], queues.stage, queues.verify, ["rabbitmq"])

SUITE = Suite(
    [*_rows(_KAFKA, f"{_HERE}:bare_kafka"), *_rows(_RABBITMQ, "benchmarks.rabbitmq.bare:publish")],
    packages=["confluent-kafka", "pika"],
)
