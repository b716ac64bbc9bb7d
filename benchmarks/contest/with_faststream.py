"""FastStream at least once, with no log line or injection for each message. Ladder and dead letters are the user's."""

import asyncio
from collections import defaultdict
from typing import Any

import msgspec
from faststream import AckPolicy, confluent, rabbit

from benchmarks.contest.work import checked_handler, with_ladder
from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order, decode_order
from benchmarks.harness.workloads import Handler


class _Tally(Meter):
    """Counts a batch's successes, so that the real meter starts and stops between batches."""

    def __init__(self, meter: Meter) -> None:
        super().__init__(None, float("inf"), float("inf"))
        self.note = meter.note


async def kafka_batches(job: Job, meter: Meter) -> None:
    """One batch at a time, with a task for each key in it."""
    config: Any = {"fetch.queue.backoff.ms": 10, "queued.min.messages": 2 * job["batch"]}
    broker = confluent.KafkaBroker(job["servers"], logger=None, apply_types=False, config=config, graceful_timeout=30)
    tally = meter if "processes" in job else _Tally(meter)
    handler = _safe(job, tally, lambda order: broker.publish(msgspec.json.encode(order), job["errors"]))

    async def decode(message: Any) -> dict[str, list[Order]]:
        lanes = defaultdict(list)
        for order in map(decode_order, message.body):
            lanes[order.customer].append(order)
        return lanes

    async def in_order(lane: list[Order]) -> None:
        for order in lane:
            await handler(order)

    @broker.subscriber(
        job["source"],
        group_id=job["run"],
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.NACK_ON_ERROR,
        heartbeat_interval_ms=100,  # So that a second process gets its share at once.
        batch=True,
        max_records=job["batch"],
        polling_interval=1,  # Time to fill a large batch.
        decoder=decode,
    )
    async def handle(lanes: dict[str, list[Order]]) -> None:
        if meter.over:
            raise asyncio.CancelledError  # Leaves the batch uncommitted, and spares the wait for it.
        await asyncio.gather(*map(in_order, lanes.values()))
        meter.tick(tally.done - meter.done)

    await _run(broker, meter)


async def rabbitmq(job: Job, meter: Meter) -> None:
    """A task for each message, up to the prefetch. It keeps no key order."""
    broker = rabbit.RabbitBroker(job["broker"], logger=None, apply_types=False, graceful_timeout=0.1)

    async def decode(message: Any) -> Order:
        return decode_order(message.body)

    broker.subscriber(
        rabbit.RabbitQueue(job["queue"], declare=False),
        channel=rabbit.Channel(prefetch_count=job["prefetch"]),
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=decode,
    )(_safe(job, meter, lambda order: broker.publish(msgspec.json.encode(order), job["errors"], persist=True)))
    await _run(broker, meter)


def _safe(job: Job, meter: Meter, dead_letter: Any) -> Handler:
    handler = checked_handler(job, meter)
    return with_ladder(handler, dead_letter) if job["work"] == "faulty" else handler


async def _run(broker: Any, meter: Meter) -> None:
    await broker.start()
    await meter.finished()
    await broker.stop()
