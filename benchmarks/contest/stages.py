"""Each broker's own stage and checks, with a dead-letter destination for the peers and the contest's checks."""

from collections.abc import Iterator
from contextlib import contextmanager

import pika
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from benchmarks.contest.work import GIVEN_UP, OUT_OF_ORDER
from benchmarks.harness import Job, Measurement
from benchmarks.harness.data import PARTITIONS
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues
from tools.spring import peer_command

# The rest may have been on their way when the run was stopped, and are then unsettled.
_LEAST_DEAD_LETTERED = 0.9


@contextmanager
def on_kafka(job: Job) -> Iterator[None]:
    _build_java(job)
    with topics.stage(job):
        job["errors"] = f"{job['source']}.{job['run']}.error"
        if "consumer" not in job:  # redrive makes its own.
            admin = AdminClient({"bootstrap.servers": job["servers"]})
            admin.create_topics([NewTopic(job["errors"], PARTITIONS, 1)])[job["errors"]].result()
        yield


@contextmanager
def on_rabbitmq(job: Job) -> Iterator[None]:
    _build_java(job)
    with queues.stage(job):
        job["errors"] = f"{job['queue']}.error"
        yield


def verify_kafka(job: Job, measurement: Measurement) -> None:
    # As for a quick run: these are too short for dead letters to be checked as a share, so they are counted.
    topics.verify(job | {"quick": True}, measurement)
    admin = AdminClient({"bootstrap.servers": job["servers"]})
    ends = admin.list_offsets({TopicPartition(job["errors"], one): OffsetSpec.latest() for one in range(PARTITIONS)})
    _verify_counts(job, measurement, sum(end.result().offset for end in ends.values()))


def verify_rabbitmq(job: Job, measurement: Measurement) -> None:
    queues.verify(job, measurement)
    with pika.BlockingConnection(pika.URLParameters(job["pika_url"])) as connection:
        errors = connection.channel().queue_declare(job["errors"], passive=True)
    _verify_counts(job, measurement, errors.method.message_count)


def _verify_counts(job: Job, measurement: Measurement, dead_letters: int) -> None:
    if job["work"] != "nothing" and job["ordered"] and (faults := measurement.figures[OUT_OF_ORDER]):
        raise RuntimeError(f"{faults:,.0f} tries were out of key order.")
    given_up = measurement.figures[GIVEN_UP] if job["work"] == "faulty" else 0
    if dead_letters < _LEAST_DEAD_LETTERED * given_up:
        raise RuntimeError(f"{given_up:,.0f} messages had all their tries, but {dead_letters:,} are dead letters.")


def _build_java(job: Job) -> None:
    """Here, since a first build would outlast the run's time limit."""
    if "main" in job:
        peer_command(job["main"])
