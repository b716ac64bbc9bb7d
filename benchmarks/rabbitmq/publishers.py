"""Publishing as application code does it: many tasks, each awaiting its own confirm."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import cycle, islice

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import KEYS, orders
from redrive import App


async def with_redrive(job: Job, meter: Meter) -> None:
    app = App("g", rabbitmq=job.get("options"))
    async with app.running(job["broker"]):
        await drive(job, meter, lambda key, body: app.publish(job["source"], body, key=key))


async def with_aio_pika(job: Job, meter: Meter) -> None:
    import aio_pika

    async with await aio_pika.connect(job["broker"]) as connection:
        channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
        exchange = await channel.get_exchange(job["source"])

        def publish(key: bytes, body: bytes) -> Awaitable[object]:
            return exchange.publish(aio_pika.Message(body, delivery_mode=2, headers={"redrive-key": key.decode()}), "")

        await drive(job, meter, publish)


async def drive(job: Job, meter: Meter, publish: Callable[[bytes, bytes], Awaitable[object]]) -> None:
    messages = islice(cycle(list(orders(KEYS))), job["count"])

    async def send() -> None:
        for key, body in messages:
            await publish(key, body)
            meter.tick()
            if meter.over:
                return

    await asyncio.gather(*(send() for _ in range(job["in_flight"])))
