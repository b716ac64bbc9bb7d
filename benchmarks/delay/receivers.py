"""Each contender's consumer, with a handler that notes how long a message took to reach it."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import msgspec

from benchmarks.harness import Job, Meter, ours
from benchmarks.harness.data import Order, decode_order
from benchmarks.harness.workloads import CALL_SECONDS

_COMMIT_EVERY = 0.1


class Delays:
    def __init__(self, job: Job, meter: Meter) -> None:
        self._meter = meter
        self._warmup = job["warmup"] * 1e9
        self._counted_from: float | None = None
        self._milliseconds: list[float] = []

    def add(self, order: Order) -> None:
        now = time.monotonic_ns()
        self._counted_from = self._counted_from or now + self._warmup
        if order.number >= self._counted_from and not self._meter.over:
            self._milliseconds.append((now - order.number) / 1e6)
        self._meter.tick()

    def note(self) -> None:
        percentiles = statistics.quantiles(self._milliseconds, n=100, method="inclusive")
        self._meter.note("p50_ms", percentiles[49])
        self._meter.note("p99_ms", percentiles[98])


@contextmanager
def _sending(job: Job, meter: Meter, sender: str) -> Iterator[Delays]:
    command = [sys.executable, "-m", "benchmarks.delay.senders", sender, msgspec.json.encode(job).decode()]
    with subprocess.Popen(command) as process:
        try:
            yield (delays := Delays(job, meter))
        finally:
            process.kill()
    delays.note()


async def with_redrive(job: Job, meter: Meter) -> None:
    waits = job["work"] == "10ms"

    async def handle(order: Order) -> None:
        delays.add(order)
        if waits:
            await asyncio.sleep(CALL_SECONDS)

    ours.register(app := ours.new_app(job), job, handle)
    async with app.running(job["broker"]):
        with _sending(job, meter, "with_redrive") as delays:
            await meter.finished()


def bare_kafka(job: Job, meter: Meter) -> None:
    """It makes no call for a message, and so never has to wait for a free worker."""
    from benchmarks.kafka.bare import new_consumer

    with closing(new_consumer(job)) as consumer, _sending(job, meter, "bare_kafka") as delays:
        commit_at = 0.0
        while not meter.over:
            if message := consumer.poll(0.1):
                delays.add(decode_order(message.value()))
                if (now := time.monotonic()) > commit_at:
                    commit_at = now + _COMMIT_EVERY
                    consumer.commit(message, asynchronous=True)


async def bare_rabbitmq(job: Job, meter: Meter) -> None:
    from benchmarks.rabbitmq.bare import open_channel

    def on_message(channel: Any, method: Any, _properties: Any, body: bytes) -> None:
        delays.add(decode_order(body))
        if method.delivery_tag % 100 == 0:
            channel.basic_ack(method.delivery_tag, multiple=True)

    channel = await open_channel(job)
    channel.basic_qos(prefetch_count=5000)
    channel.basic_consume(job["queue"], on_message)
    with _sending(job, meter, "bare_rabbitmq") as delays:
        await meter.finished()
