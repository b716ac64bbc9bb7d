"""redrive's batch handlers, with its default policy and its logs on."""

from collections.abc import Awaitable, Callable

from benchmarks.batches.table import open_pool, upsert, upsert_good_rows
from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order
from benchmarks.harness.ours import new_app, parking_for, run
from redrive import Batch, BatchFailed


async def nothing(job: Job, meter: Meter) -> None:
    async def handle(orders: list[Order]) -> None:
        meter.tick(len(orders))

    await _consume(job, meter, handle)


async def store(job: Job, meter: Meter) -> None:
    """The handler has no error handling, so redrive finds a bad row by splitting its batch."""

    async def handle(orders: list[Order]) -> None:
        await upsert(pool, orders)
        meter.tick(len(orders))

    async with open_pool(job) as pool:
        await _consume(job, meter, handle)


async def store_and_name(job: Job, meter: Meter) -> None:
    """The handler names the bad rows, as Spring's listener must."""

    async def handle(orders: list[Order]) -> None:
        refused = await upsert_good_rows(pool, orders)
        meter.tick(_count_settled(orders, refused))
        if refused:
            raise BatchFailed(refused)

    async with open_pool(job) as pool:
        await _consume(job, meter, handle)


def _count_settled(orders: list[Order], refused: dict[int, Exception]) -> int:
    """The rows that follow a bad row of their key run again after it, and are counted then."""
    first_refusals = {orders[index].customer: index for index in reversed(refused)}
    held = sum([order.customer for order in orders[index:]].count(key) for key, index in first_refusals.items())
    return len(orders) - held


async def _consume(job: Job, meter: Meter, handler: Callable[[list[Order]], Awaitable[None]]) -> None:
    app = new_app(job)
    app.consumer(job["source"], batch=Batch(job["batch"]), **job["consumer"] | parking_for(job))(handler)
    await run(app, job, meter)
