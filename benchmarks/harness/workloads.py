"""The handlers that every contender is given. Each ticks the meter when a message succeeds."""

import asyncio
import random
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from benchmarks.harness.data import Order
from benchmarks.harness.meter import Measurement, Meter
from benchmarks.harness.plan import Job

Handler = Callable[[Order], Coroutine[Any, Any, None]]
CALL_SECONDS = 0.010


def handler_for(job: Job, meter: Meter) -> Handler:
    """`job["work"]` names the workload; `job["delay"]`, where it applies, replaces the call's 10 ms."""
    return _WORKLOADS[job["work"]](meter, job.get("delay", CALL_SECONDS))


def plain_handler_for(job: Job, meter: Meter) -> Callable[[Order], None]:
    """The workloads "nothing" and "10ms", for any number of threads."""
    counting, waits = threading.Lock(), job["work"] == "10ms"

    def handle(order: Order) -> None:
        if waits:
            time.sleep(CALL_SECONDS)
        with counting:
            meter.tick()

    return handle


def check_published(found: int, measurement: Measurement) -> None:
    """For a handler that publishes each order again."""
    if found < measurement.done:
        raise RuntimeError(f"{measurement.done:,} messages were handled, but only {found:,} were published.")


def always_fails(order: Order) -> bool:
    return order.luck < 10


def _nothing(meter: Meter, _delay: float) -> Handler:
    async def handle(order: Order) -> None:
        meter.tick()

    return handle


def _waiting(meter: Meter, delay: float) -> Handler:
    async def handle(order: Order) -> None:
        await asyncio.sleep(delay)
        meter.tick()

    return handle


def _faulty(meter: Meter, delay: float) -> Handler:
    """1% of messages always raise ValueError. Another 10% fail their first try, half of them as connection errors."""
    failed_once: set[int] = set()

    async def handle(order: Order) -> None:
        await asyncio.sleep(delay)
        if always_fails(order):
            raise ValueError("this order can never be billed")
        if order.luck < 110:
            if order.number not in failed_once:
                failed_once.add(order.number)
                raise ConnectionError("connection reset") if order.luck < 60 else RuntimeError("try again")
            failed_once.remove(order.number)
        meter.tick()

    return handle


def _flaky(meter: Meter, delay: float) -> Handler:
    """Any call fails as a connection error, 30% of the time."""
    draw = random.Random(0).random

    async def handle(order: Order) -> None:
        if delay:
            await asyncio.sleep(delay)
        if draw() < 0.3:
            raise ConnectionError("connection reset")
        meter.tick()

    return handle


_WORKLOADS = {"nothing": _nothing, "10ms": _waiting, "faulty": _faulty, "flaky": _flaky}
