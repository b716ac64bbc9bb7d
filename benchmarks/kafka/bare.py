"""confluent-kafka alone: the most that a Python consumer of this data can do."""

import msgspec
from confluent_kafka import Consumer, KafkaException

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order


def consume(job: Job, meter: Meter) -> None:
    """At least once: it commits, without waiting, after each batch has been decoded."""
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
    decode = msgspec.json.Decoder(Order).decode
    while not meter.over:
        messages = consumer.consume(1000, 0.01)
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
            decode(message.value() or b"")
        if messages:
            consumer.commit(asynchronous=True)
            meter.tick(len(messages))
    consumer.close()
