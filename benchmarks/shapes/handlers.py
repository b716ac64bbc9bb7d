"""Each contender with a plain handler, with each body type, and with each kind of order."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

from benchmarks.harness import Job, Meter, ours
from benchmarks.harness.data import Order, decode_order
from benchmarks.harness.workloads import CALL_SECONDS, handler_for
from benchmarks.kafka import bare, with_faststream, with_pyrallel
from benchmarks.shapes.bodies import BODIES

_ORDERS = {"key": "key", "function": attrgetter("customer"), "partition": "partition", "none": None}


def _plain(job: Job, meter: Meter) -> Callable[[Order], None]:
    counting, waits = threading.Lock(), job["work"] == "10ms"

    def handle(order: Order) -> None:
        if waits:
            time.sleep(CALL_SECONDS)
        with counting:
            meter.tick()

    return handle


async def plain(job: Job, meter: Meter) -> None:
    ours.register(app := ours.new_app(job), job, _plain(job, meter))
    await ours.run(app, job, meter)


async def plain_faststream(job: Job, meter: Meter) -> None:
    broker, workers = with_faststream.aiokafka_broker(job), with_faststream.workers_for(job)
    await with_faststream.run(broker, job, meter, _plain(job, meter), max_workers=workers)


async def plain_pyrallel(job: Job, meter: Meter) -> None:
    """Its only engine for plain functions uses processes, so they go to threads here as its users would send them."""
    loop, handle = asyncio.get_running_loop(), _plain(job, meter)
    with ThreadPoolExecutor(job.get("concurrency", 64)) as threads:

        async def work(item: Any) -> None:
            await loop.run_in_executor(threads, handle, decode_order(item.payload))

        await with_pyrallel.run(job, meter, work)


async def typed(job: Job, meter: Meter) -> None:
    body = BODIES[job["body"]]

    async def handle(value: body.kind) -> None:
        meter.tick()

    ours.register(app := ours.new_app(job), job, handle, codec=body.codec)
    await ours.run(app, job, meter)


def typed_bare(job: Job, meter: Meter) -> None:
    bare.consume(job, meter, BODIES[job["body"]].decode)


async def typed_pyrallel(job: Job, meter: Meter) -> None:
    decode = BODIES[job["body"]].decode

    async def work(item: Any) -> None:
        decode(item.payload)
        meter.tick()

    await with_pyrallel.run(job, meter, work)


async def ordered(job: Job, meter: Meter) -> None:
    ours.register(app := ours.new_app(job), job, handler_for(job, meter), order=_ORDERS[job["order"]])
    await ours.run(app, job, meter)


async def ordered_pyrallel(job: Job, meter: Meter) -> None:
    async def work(item: Any) -> None:
        decode_order(item.payload)
        meter.tick()

    mode = {"key": "key_hash", "partition": "partition", "none": "unordered"}[job["order"]]
    await with_pyrallel.run(job, meter, work, ordering_mode=mode)
