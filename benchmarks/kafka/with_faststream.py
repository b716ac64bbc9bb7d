"""FastStream, set to at least once.

Its default commits before the handler runs, so `NACK_ON_ERROR` is set. The rest is for speed: no log line for each
message, no dependency injection, and msgspec straight from the bytes in place of `json` and pydantic.
"""

import asyncio
from typing import Any

from faststream import AckPolicy, confluent, kafka

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import PARTITIONS, Order, decode_order
from benchmarks.harness.workloads import handler_for


async def on_confluent(job: Job, meter: Meter) -> None:
    """With this client, at least once allows only one worker."""
    await run(confluent_broker(job), job, meter, handler_for(job, meter))


async def on_aiokafka(job: Job, meter: Meter) -> None:
    """With this client, at least once allows a worker for each partition."""
    await run(aiokafka_broker(job), job, meter, handler_for(job, meter), max_workers=workers_for(job))


def workers_for(job: Job) -> int:
    """Each worker is a consumer of its own, and more of them than this only slow it."""
    return min(job.get("partitions", PARTITIONS), PARTITIONS)


def aiokafka_broker(job: Job) -> kafka.KafkaBroker:
    return kafka.KafkaBroker(job["servers"], logger=None, apply_types=False, enable_idempotence=True)


async def in_batches(job: Job, meter: Meter) -> None:
    """Not like for like: the user's code takes a list, keeps key order itself, and one failure repeats the list."""
    handler = handler_for(job, meter)

    async def in_order(orders: list[Order]) -> None:
        for order in orders:
            await handler(order)

    async def by_key(orders: list[Order]) -> None:
        lanes: dict[str, list[Order]] = {}
        for order in orders:
            lanes.setdefault(order.customer, []).append(order)
        await asyncio.gather(*map(in_order, lanes.values()))

    handle, size = (by_key, job["concurrency"]) if "concurrency" in job else (in_order, 1000)
    await run(confluent_broker(job), job, meter, handle, decoder=decode_orders, batch=True, max_records=size)


def confluent_broker(job: Job, **settings: Any) -> confluent.KafkaBroker:
    config: Any = {"fetch.queue.backoff.ms": 10}
    return confluent.KafkaBroker(job["servers"], logger=None, apply_types=False, config=config, **settings)


async def _order(message: Any) -> Order:
    return decode_order(message.body)


async def decode_orders(message: Any) -> list[Order]:
    return [decode_order(body) for body in message.body]


async def run(broker: Any, job: Job, meter: Meter, handler: Any, **settings: Any) -> None:
    settings = {"decoder": _order} | settings
    settings |= {"group_id": job["run"], "auto_offset_reset": "earliest", "ack_policy": AckPolicy.NACK_ON_ERROR}
    broker.subscriber(job["source"], **settings)(handler)
    await broker.start()
    await meter.finished()
    await broker.stop()
