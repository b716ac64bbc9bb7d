"""Calls a function that does nothing through one stack, over and over."""

import asyncio
from contextlib import suppress

from benchmarks.guards import stacks

BATCH = 100


async def succeed(job, meter):
    async def answer():
        return 1

    call = getattr(stacks, job["stack"])(answer, stacks.TIMEOUT)
    while not meter.over:
        done = 0
        for _ in range(BATCH):
            done += await call()
        meter.tick(done)
        await asyncio.sleep(0)  # Lets the loop clear away cancelled timers, as it would in real use.


def succeed_sync(job, meter):
    call = getattr(stacks, job["stack"])(lambda: 1, job["timeout"])
    while not meter.over:
        meter.tick(sum(call() for _ in range(BATCH)))


async def refuse(job, meter):
    made = 0

    async def fail():
        nonlocal made
        made += 1
        raise ValueError

    call = getattr(stacks, job["stack"])(fail, stacks.TIMEOUT)
    for _ in range(100):
        with suppress(Exception):
            await call()
    made_before_it_opened = made
    while not meter.over:
        for _ in range(BATCH):
            try:
                await call()
            except Exception:
                meter.tick()
        await asyncio.sleep(0)
    if made != made_before_it_opened:
        raise RuntimeError("The breaker let calls through, so these were not refusals.")
