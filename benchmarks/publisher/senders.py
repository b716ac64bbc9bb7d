"""Confirmed publishing with no app: through `Publisher`, and through Kafka's own client with the same guarantees."""

from itertools import cycle, islice

from confluent_kafka import KafkaError, Producer

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import KEYS, orders
from benchmarks.rabbitmq.publishers import drive
from redrive import Publisher


def blocking(job: Job, meter: Meter) -> None:
    with Publisher(job["broker"]) as publisher:
        for key, body in islice(cycle(list(orders(KEYS))), job["count"]):
            publisher.publish_sync(job["source"], body, key=key)
            meter.tick()
            if meter.over:
                return


async def awaiting(job: Job, meter: Meter) -> None:
    async with Publisher(job["broker"]) as publisher:
        await drive(job, meter, lambda key, body: publisher.publish(job["source"], body, key=key))


def bare_kafka(job: Job, meter: Meter) -> None:
    """It has redrive's settings, and counts each confirmation."""
    settings = {"enable.idempotence": True, "partitioner": "murmur2_random", "linger.ms": 0}
    producer = Producer({"bootstrap.servers": job["servers"], **settings})

    def confirmed(error: KafkaError | None, _: object) -> None:
        assert error is None, error
        meter.tick()

    for sent, (key, body) in enumerate(islice(cycle(list(orders(KEYS))), job["count"]), 1):
        producer.produce(job["source"], body, key, on_delivery=confirmed)
        while sent - meter.done >= job["in_flight"]:
            producer.poll(1)
        if meter.over:
            break
    producer.flush()
