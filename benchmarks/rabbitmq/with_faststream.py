"""FastStream, acknowledging after the handler.

For speed: no log line for each message, no dependency injection, and msgspec in place of `json` and pydantic.
It keeps no key order.
"""

from typing import Any

from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order, decode_order
from benchmarks.harness.workloads import Handler, handler_for


async def consume(job: Job, meter: Meter) -> None:
    await run(new_broker(job), job, meter, handler_for(job, meter))


def new_broker(job: Job) -> RabbitBroker:
    return RabbitBroker(job["broker"], logger=None, apply_types=False)


async def run(broker: RabbitBroker, job: Job, meter: Meter, handler: Handler) -> None:
    """Its prefetch is its concurrency."""
    broker.subscriber(
        RabbitQueue(job["queue"], declare=False),
        channel=Channel(prefetch_count=job.get("concurrency", 1000)),
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=_order,
    )(handler)
    await broker.start()
    await meter.finished()
    await broker.stop()


async def _order(message: Any) -> Order:
    return decode_order(message.body)
