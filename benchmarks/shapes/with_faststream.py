"""FastStream with a plain handler, and with one that publishes."""

from faststream.rabbit import RabbitExchange

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order, encode
from benchmarks.harness.workloads import plain_handler_for
from benchmarks.kafka import with_faststream as kafka
from benchmarks.rabbitmq import with_faststream as rabbitmq


async def plain(job: Job, meter: Meter) -> None:
    await kafka.run(
        kafka.aiokafka_broker(job), job, meter, plain_handler_for(job, meter), max_workers=kafka.workers_for(job)
    )


async def publishing(job: Job, meter: Meter) -> None:
    broker = kafka.aiokafka_broker(job)

    async def handle(order: Order) -> None:
        await broker.publish(encode(order), job["sink"], key=order.customer.encode())
        meter.tick()

    await kafka.run(broker, job, meter, handle, max_workers=kafka.workers_for(job))


async def publishing_on_rabbitmq(job: Job, meter: Meter) -> None:
    broker, sink = rabbitmq.new_broker(job), RabbitExchange(job["sink"], declare=False)

    async def handle(order: Order) -> None:
        await broker.publish(encode(order), exchange=sink, persist=True, headers={"redrive-key": order.customer})
        meter.tick()

    await rabbitmq.run(broker, job, meter, handle)
