"""FastStream, acknowledging after the handler.

For speed: no log line for each message, no dependency injection, and msgspec in place of `json` and pydantic.
It keeps no key order.
"""

from typing import Any

import msgspec
from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order
from benchmarks.harness.workloads import handler_for

_decode = msgspec.json.Decoder(Order).decode


async def consume(job: Job, meter: Meter) -> None:
    """Its prefetch is its concurrency."""
    broker = RabbitBroker(job["broker"], logger=None, apply_types=False)
    broker.subscriber(
        RabbitQueue(job["queue"], declare=False),
        channel=Channel(prefetch_count=job.get("concurrency", 1000)),
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=_order,
    )(handler_for(job, meter))
    await broker.start()
    await meter.finished()
    await broker.stop()


async def _order(message: Any) -> Order:
    return _decode(message.body)
