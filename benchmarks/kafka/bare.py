"""confluent-kafka alone: the most that a Python consumer of this data can do."""

from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Message

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order


def new_consumer(job: Job) -> Consumer:
    consumer = Consumer(
        {
            "bootstrap.servers": job["servers"],
            "group.id": job["run"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            # By default a full local queue stops fetching for a second, and a loop this quick then runs dry.
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([job["source"]])
    return consumer


def batches(job: Job, meter: Meter) -> Iterator[list[Message]]:
    """At least once: it commits, without waiting, when the caller is done with a batch."""
    batch = job.get("batch", 1000)
    with closing(new_consumer(job)) as consumer:
        while not meter.over:
            if messages := consumer.consume(batch, 0.01):
                if error := next(filter(None, map(Message.error, messages)), None):
                    raise KafkaException(error)
                yield messages
                consumer.commit(asynchronous=True)
                meter.tick(len(messages))


def consume(job: Job, meter: Meter, decode: Callable[[bytes], object] = decode_order) -> None:
    for messages in batches(job, meter):
        for message in messages:
            decode(message.value())
