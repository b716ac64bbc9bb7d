"""pyrallel-consumer with each kind of handler and order."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from confluent_kafka import KafkaException, Producer

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order, encode
from benchmarks.harness.workloads import plain_handler_for
from benchmarks.kafka.with_pyrallel import run
from benchmarks.shapes.bodies import BODIES

# It cannot order by a function of the body, so there it orders by key.
_ORDERS = {"function": "key_hash", "partition": "partition", "none": "unordered"}


async def plain(job: Job, meter: Meter) -> None:
    """Its only engine for plain functions uses processes, so they go to threads here as its users would send them."""
    loop, handle = asyncio.get_running_loop(), plain_handler_for(job, meter)
    with ThreadPoolExecutor(job.get("concurrency", 64)) as threads:

        async def work(item: Any) -> None:
            await loop.run_in_executor(threads, handle, decode_order(item.payload))

        await run(job, meter, work)


async def typed(job: Job, meter: Meter, **settings: Any) -> None:
    decode = BODIES[job.get("body", "struct")].decode

    async def work(item: Any) -> None:
        decode(item.payload)
        meter.tick()

    await run(job, meter, work, **settings)


async def ordered(job: Job, meter: Meter) -> None:
    await typed(job, meter, ordering_mode=_ORDERS[job["order"]])


async def publishing(job: Job, meter: Meter) -> None:
    """It has no publisher, so it gets its own client's, polled on the event loop as redrive's is."""
    loop = asyncio.get_running_loop()
    producer = Producer({"bootstrap.servers": job["servers"], "enable.idempotence": True, "linger.ms": 1})

    def poll() -> None:
        producer.poll(0)
        loop.call_later(0.001, poll)

    async def work(item: Any) -> None:
        order, confirmed = decode_order(item.payload), loop.create_future()
        producer.produce(
            job["sink"], encode(order), order.customer, on_delivery=lambda error, _: confirmed.set_result(error)
        )
        if error := await confirmed:
            raise KafkaException(error)
        meter.tick()

    poll()
    await run(job, meter, work)
