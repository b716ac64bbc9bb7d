"""confluent-kafka alone, with each body type and with publishing."""

from typing import Any

from confluent_kafka import KafkaException, Producer

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order, encode
from benchmarks.kafka import bare
from benchmarks.shapes.bodies import BODIES


def typed(job: Job, meter: Meter) -> None:
    bare.consume(job, meter, BODIES[job["body"]].decode)


def publishing(job: Job, meter: Meter) -> None:
    """A batch is committed once all its copies are confirmed."""

    def confirmed(error: Any, _: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": job["servers"], "enable.idempotence": True, "on_delivery": confirmed})
    for messages in bare.batches(job, meter):
        for message in messages:
            order = decode_order(message.value())
            producer.produce(job["sink"], encode(order), order.customer)
        producer.flush()
