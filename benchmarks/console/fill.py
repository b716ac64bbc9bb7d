"""Makes dead letters as an app with default parking does, each of which holds a key of its own."""

import asyncio
import json
import logging
import sys

import uvloop

from benchmarks.harness.data import in_batches, orders
from redrive import App, DeadLetter, Policy, Rule
from redrive.cli.loop import calm_collector
from redrive.engine.parking import parked


def charge(body, depth):
    """Each call is on another line than the last, so that the traceback has eight frames and is about a kilobyte."""
    if not depth:
        raise ValueError(f"order {len(body)} has no price")
    if depth % 2:
        charge(body, depth - 1)
    charge(body, depth - 1)


async def fill(job):
    app = App("billing")

    @app.consumer(job["run"], policy=Policy(Rule(ValueError, DeadLetter())), brake=None, concurrency=2048)
    async def bill(body: bytes):
        charge(body, 6)

    async with app.running(job["broker"]) as runtime:
        keyed = ((f"customer-{number}", body) for number, (_, body) in enumerate(orders(job["size"])))
        for batch in in_batches(keyed, 5000):
            await asyncio.gather(*(app.publish(job["run"], body, key=key) for key, body in batch))
        await runtime.until_idle()


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    # This process stands for the several that it takes to park so many keys.
    parked.MAX_PARKED_KEYS = sys.maxsize
    calm_collector()
    uvloop.run(fill(json.load(sys.stdin)))
