"""A hand-written loop on confluent-kafka: take a batch, upsert it, commit. A bad row would stop it."""

from benchmarks.batches.table import open_pool, upsert
from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order
from benchmarks.kafka.bare import batches


async def store(job: Job, meter: Meter) -> None:
    async with open_pool(job) as pool:
        for messages in batches(job, meter):
            await upsert(pool, [decode_order(message.value()) for message in messages])
