"""redrive while it is being scraped or traced, and with no heartbeats."""

import asyncio

from benchmarks.harness.meter import Meter
from benchmarks.harness.ours import app_for, consume
from benchmarks.harness.plan import Job
from redrive.clock import Clock
from redrive.control import Endpoints

# Sixty times as often as is usual.
_SCRAPE_INTERVAL = 0.25


async def scraped(job: Job, meter: Meter) -> None:
    app = app_for(job, meter)
    endpoints, scrapes = Endpoints(app), 0
    await endpoints.metrics()  # Loads the Prometheus client before the clock starts.
    async with app.running(broker=job["broker"]):
        finished = asyncio.ensure_future(meter.finished())
        while not finished.done():
            scrapes += b"redrive_messages_total" in (await endpoints.metrics()).body
            await asyncio.wait([finished], timeout=_SCRAPE_INTERVAL)
    meter.note("scrapes", scrapes)


async def traced(job: Job, meter: Meter) -> None:
    """With every span recorded, and none exported."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    await consume(job, meter)


async def without_heartbeats(job: Job, meter: Meter) -> None:
    """A run that is built on a broker of one's own joins no fleet."""
    app = app_for(job, meter)
    async with app.runtime_on(lambda health: app.broker(job["broker"], None, health), Clock()):
        await meter.finished()
