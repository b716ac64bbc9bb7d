"""Consumers with nothing to do, and with many messages waiting for their next try."""

import asyncio
import time

from benchmarks.harness import Job, Meter, ours
from benchmarks.harness.data import Order
from benchmarks.harness.workloads import handler_for
from redrive import Backoff, Policy, Retry, RetryLater, Rule

_SETTLING = 2
# For the last failures to reach the broker.
_TIME_TO_MOVE = 5
_AN_HOUR = Backoff(3600, factor=1)
_STEPS = {"in-place": Retry(1, _AN_HOUR), "later": RetryLater(1, _AN_HOUR)}


async def _note_rest(meter: Meter, seconds: float) -> None:
    await asyncio.sleep(_SETTLING)
    cpu, wall = time.process_time(), time.monotonic()
    await asyncio.sleep(seconds)
    meter.note("idle_cpu_percent", 100 * (time.process_time() - cpu) / (time.monotonic() - wall))


async def idle(job: Job, meter: Meter) -> None:
    """It handles a short backlog first, which shows that it is attached."""
    async with ours.app_for(job, meter).running(job["broker"]):
        await meter.finished()
        await _note_rest(meter, job["rest"])


async def idle_faststream(job: Job, meter: Meter) -> None:
    from benchmarks.kafka import with_faststream as on_kafka
    from benchmarks.rabbitmq import with_faststream as on_rabbitmq

    finished = meter.finished

    async def rested() -> None:
        await finished()
        await _note_rest(meter, job["rest"])

    meter.finished = rested  # Its runs end when this returns.
    if "queue" in job:
        await on_rabbitmq.consume(job, meter)
    else:
        await on_kafka.run(on_kafka.aiokafka_broker(job), job, meter, handler_for(job, meter))


async def backed_off(job: Job, meter: Meter) -> None:
    """The first `job["waiting"]` messages fail and wait an hour. The clock is on the rest, once all of those wait."""
    waiting, failed, uncounted = job["waiting"], 0, 0
    all_moved = asyncio.Event()

    async def handle(order: Order) -> None:
        nonlocal failed, uncounted
        if order.number < waiting:
            failed += 1
            if failed == waiting:
                asyncio.get_running_loop().call_later(_TIME_TO_MOVE, all_moved.set)
            raise ValueError("not yet")
        uncounted += 1
        if failed >= waiting:
            if waiting and not all_moved.is_set():
                await all_moved.wait()
            meter.tick(uncounted)
            uncounted = 0

    policy = Policy(Rule(ValueError, _STEPS[job["step"]]))
    ours.register(app := ours.new_app(job), job, handle, policy=policy, brake=None)
    async with app.running(job["broker"]):
        await meter.finished()
        await _note_rest(meter, job["rest"])
    if failed != waiting:
        raise RuntimeError(f"{failed:,} tries failed, and not {waiting:,}.")
