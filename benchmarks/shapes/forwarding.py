"""Handlers that publish each order again. A message is settled only once its copy is confirmed."""

from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer
from confluent_kafka import KafkaException, Producer
from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitExchange, RabbitQueue

from benchmarks.harness import Job, Meter, ours
from benchmarks.harness.data import Order, decode_order
from benchmarks.kafka import bare, with_faststream, with_pyrallel

_encode = msgspec.json.Encoder().encode


async def with_redrive(job: Job, meter: Meter) -> None:
    app, sink = ours.new_app(job), job["sink"]

    async def handle(order: Order) -> None:
        await app.publish(sink, order, key=order.customer)
        meter.tick()

    ours.register(app, job, handle)
    await ours.run(app, job, meter)


def bare_kafka(job: Job, meter: Meter) -> None:
    def confirmed(error: Any, _: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": job["servers"], "enable.idempotence": True, "on_delivery": confirmed})
    for messages in bare.batches(job, meter):
        for message in messages:
            order = decode_order(message.value())
            producer.produce(job["sink"], _encode(order), order.customer)
        producer.flush()


async def faststream_kafka(job: Job, meter: Meter) -> None:
    broker = with_faststream.aiokafka_broker(job)

    async def handle(order: Order) -> None:
        await broker.publish(_encode(order), job["sink"], key=order.customer.encode())
        meter.tick()

    await with_faststream.run(broker, job, meter, handle, max_workers=with_faststream.workers_for(job))


async def pyrallel_kafka(job: Job, meter: Meter) -> None:
    """It has no publisher, so it gets aiokafka's."""
    async with AIOKafkaProducer(bootstrap_servers=job["servers"], enable_idempotence=True) as producer:

        async def work(item: Any) -> None:
            order = decode_order(item.payload)
            await producer.send_and_wait(job["sink"], _encode(order), order.customer.encode())
            meter.tick()

        await with_pyrallel.run(job, meter, work)


async def faststream_rabbitmq(job: Job, meter: Meter) -> None:
    broker = RabbitBroker(job["broker"], logger=None, apply_types=False)
    sink = RabbitExchange(job["sink"], declare=False)

    async def decoded(message: Any) -> Order:
        return decode_order(message.body)

    async def handle(order: Order) -> None:
        await broker.publish(_encode(order), exchange=sink, persist=True, headers={"redrive-key": order.customer})
        meter.tick()

    source, channel = RabbitQueue(job["queue"], declare=False), Channel(prefetch_count=job["concurrency"])
    broker.subscriber(source, channel=channel, ack_policy=AckPolicy.NACK_ON_ERROR, decoder=decoded)(handle)
    await broker.start()
    await meter.finished()
    await broker.stop()
