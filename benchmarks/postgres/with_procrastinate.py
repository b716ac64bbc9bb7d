"""Procrastinate with an async task and no locks, so that it keeps no order among a key's messages."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from procrastinate import App, PsycopgConnector

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order, in_batches
from benchmarks.harness.workloads import handler_for

UNFINISHED = "SELECT count(*) FROM procrastinate_jobs WHERE status != 'succeeded'"


def _app(job: Job) -> App:
    return App(connector=PsycopgConnector(conninfo=job["broker"], min_size=job["pool"], max_size=job["pool"]))


async def fill(job: Job, records: Iterable[tuple[bytes | None, bytes]]) -> None:
    async with _app(job).open_async() as app:
        await app.schema_manager.apply_schema_async()
        for batch in in_batches(records, 5000):
            await app.configure_task(job["source"]).batch_defer_async(*({"body": body.decode()} for _, body in batch))


async def consume(job: Job, meter: Meter) -> None:
    """A worker fetches one job at a time, so several share the process and its concurrency."""
    app, handle = _app(job), handler_for(job, meter)

    @app.task(name=job["source"])
    async def run(body: str) -> None:
        await handle(decode_order(body))

    options = {"concurrency": job.get("concurrency", 64) // job["workers"], "install_signal_handlers": False}
    async with app.open_async():
        workers = [asyncio.create_task(app.run_worker_async(**options)) for _ in range(job["workers"])]
        await meter.finished()
        for worker in workers:
            worker.cancel()
        for worker in workers:
            with suppress(asyncio.CancelledError):
                await worker
