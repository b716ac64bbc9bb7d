"""pyrallel-consumer with each kind of handler and order."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiokafka import AIOKafkaProducer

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
    """It has no publisher, so it gets aiokafka's."""
    async with AIOKafkaProducer(bootstrap_servers=job["servers"], enable_idempotence=True) as producer:

        async def work(item: Any) -> None:
            order = decode_order(item.payload)
            await producer.send_and_wait(job["sink"], encode(order), order.customer.encode())
            meter.tick()

        await run(job, meter, work)
