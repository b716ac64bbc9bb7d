"""FastStream with one middleware, one dependency and a filter, set to at least once.

The rest is for speed: no log line for each message, no pydantic, and msgspec straight from the bytes.
"""

from typing import Annotated, Any

import msgspec
from faststream import AckPolicy, BaseMiddleware, Depends, confluent, kafka

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order, decode_order
from benchmarks.kafka.with_faststream import workers_for


class _Typed(msgspec.Struct):
    currency: str


_decode_type = msgspec.json.Decoder(_Typed).decode
_SETTINGS: dict[str, Any] = {"logger": None, "serializer": None, "middlewares": [BaseMiddleware]}


async def on_confluent(job: Job, meter: Meter) -> None:
    config: Any = {"fetch.queue.backoff.ms": 10}
    await _run(confluent.KafkaBroker(job["servers"], config=config, **_SETTINGS), job, meter)


async def on_aiokafka(job: Job, meter: Meter) -> None:
    await _run(kafka.KafkaBroker(job["servers"], **_SETTINGS), job, meter, max_workers=workers_for(job))


async def _order(message: Any) -> Order:
    return decode_order(message.body)


async def _is_in_pounds(message: Any) -> bool:
    return _decode_type(message.body).currency == "GBP"


async def _session() -> int:
    return 1


async def _run(broker: Any, job: Job, meter: Meter, **settings: Any) -> None:
    settings |= {"group_id": job["run"], "auto_offset_reset": "earliest", "ack_policy": AckPolicy.NACK_ON_ERROR}

    async def handle(order: Order, db: Annotated[int, Depends(_session)]) -> None:
        meter.tick()

    broker.subscriber(job["source"], decoder=_order, **settings)(filter=_is_in_pounds)(handle)
    await broker.start()
    await meter.finished()
    await broker.stop()
