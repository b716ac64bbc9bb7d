"""PgQueuer with its durable tables and large batches. It keeps no order among a key's messages."""

import asyncio
from collections.abc import Iterable

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from pgqueuer import Job as QueuedJob

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order, in_batches
from benchmarks.harness.workloads import handler_for

UNFINISHED = "SELECT count(*) FROM pgqueuer"


async def fill(job: Job, records: Iterable[tuple[bytes | None, bytes]]) -> None:
    connection = await asyncpg.connect(job["broker"])
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    for batch in in_batches(records, 5000):
        await queries.enqueue([job["source"]] * len(batch), [body for _, body in batch], [0] * len(batch))
    await connection.close()


async def consume(job: Job, meter: Meter) -> None:
    """Its own limit also counts jobs that are fetched or unrecorded, so a semaphore limits the handlers instead."""
    handle, workers = handler_for(job, meter), asyncio.Semaphore(job.get("concurrency", 64))
    async with asyncpg.create_pool(job["broker"], min_size=4, max_size=4) as pool:
        manager = QueueManager(Queries(AsyncpgPoolDriver(pool)))

        @manager.entrypoint(job["source"])
        async def run(queued: QueuedJob) -> None:
            async with workers:
                await handle(decode_order(queued.payload))

        running = asyncio.create_task(manager.run(batch_size=job["batch"], max_concurrent_tasks=job["fetched"]))
        await meter.finished()
        manager.shutdown.set()
        await running
