"""redrive with each kind of handler and order. Each contender has its own module, and so loads only its own code."""

from operator import attrgetter

from benchmarks.harness import Job, Meter, ours
from benchmarks.harness.data import Order
from benchmarks.harness.workloads import handler_for, plain_handler_for
from benchmarks.shapes.bodies import BODIES

_ORDERS = {"function": attrgetter("customer"), "partition": "partition", "none": None}


async def plain(job: Job, meter: Meter) -> None:
    ours.register(app := ours.new_app(job), job, plain_handler_for(job, meter))
    await ours.run(app, job, meter)


async def typed(job: Job, meter: Meter) -> None:
    body = BODIES[job["body"]]

    async def handle(value: body.kind) -> None:
        meter.tick()

    ours.register(app := ours.new_app(job), job, handle, codec=body.codec)
    await ours.run(app, job, meter)


async def ordered(job: Job, meter: Meter) -> None:
    ours.register(app := ours.new_app(job), job, handler_for(job, meter), order=_ORDERS[job["order"]])
    await ours.run(app, job, meter)


async def publishing(job: Job, meter: Meter) -> None:
    app, sink = ours.new_app(job), job["sink"]

    async def handle(order: Order) -> None:
        await app.publish(sink, order, key=order.customer)
        meter.tick()

    ours.register(app, job, handle)
    await ours.run(app, job, meter)
