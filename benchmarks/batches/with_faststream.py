"""FastStream's `batch=True` on confluent-kafka, at least once, with no log line or injection for each batch."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from faststream import AckPolicy, confluent

from benchmarks.batches.table import open_pool, upsert_good_rows
from benchmarks.harness import Job, Meter
from benchmarks.harness.data import PARTITIONS, Order, encode
from benchmarks.kafka.with_faststream import confluent_broker, decode_orders


async def nothing(job: Job, meter: Meter) -> None:
    async def handle(orders: list[Order]) -> None:
        meter.tick(len(orders))

    async with _consuming(confluent_broker(job), job, handle):
        # Stopped at full speed, FastStream can commit a batch that it never handled, so it finishes the backlog.
        while meter.done < job["count"]:
            await asyncio.sleep(0.05)


async def store(job: Job, meter: Meter) -> None:
    """Setting a bad row aside is code written here. FastStream itself would repeat the batch for ever, or drop it."""
    broker = confluent_broker(job, linger_ms=0, acks="all")

    async def handle(orders: list[Order]) -> None:
        refused = await upsert_good_rows(pool, orders)
        await asyncio.gather(*(broker.publish(encode(orders[index]), job["errors"]) for index in refused))
        meter.tick(len(orders) - len(refused))

    async with open_pool(job) as pool, _consuming(broker, job, handle):
        await meter.finished()


@asynccontextmanager
async def _consuming(broker: Any, job: Job, handler: Callable[[list[Order]], Awaitable[None]]) -> AsyncIterator[None]:
    """At least once, a subscriber runs one batch at a time. So each connection gets one, with its own partitions."""
    subscribers = job.get("connections", 1)
    for first in range(subscribers):
        broker.subscriber(
            partitions=[confluent.TopicPartition(job["source"], one) for one in range(first, PARTITIONS, subscribers)],
            group_id=job["run"],
            auto_offset_reset="earliest",
            ack_policy=AckPolicy.NACK_ON_ERROR,
            batch=True,
            max_records=job["batch"],
            decoder=decode_orders,
        )(handler)
    await broker.start()
    yield
    await broker.stop()
