"""Fills a consumer's error destination, and works on it."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, nullcontext
from itertools import cycle, islice

from benchmarks.harness.data import orders
from redrive import App
from redrive.brokers.records import Failure, Record, Tries
from redrive.cli.connection import connected, terminal_health
from redrive.deadletters import DeadLetters, Filter

_BATCH = 1000
# A kilobyte, as a traceback of eight frames is.
_TRACEBACK = "".join(
    f'  File "/srv/billing/shop/payments/step_{n}.py", line {40 + n}, in charge\n'
    f"    return await gateway.post(order, retries={n})\n"
    for n in range(8)
)


def billing(source=None):
    app = App("billing")

    @app.consumer(source or os.environ["LETTERS_SOURCE"])
    async def bill(body: bytes): ...

    return app


def target():
    return billing()


@asynccontextmanager
async def opened(job):
    app = billing(job["run"])
    async with connected(app.broker(job["broker"], None, terminal_health())) as broker:
        yield app, broker


class _Deaf:
    def assigned(self, shards, lots): ...

    async def revoked(self, shards): ...

    async def lost(self, shards, deliveries=()): ...


async def fill(job):
    """The same thousand messages fail over and over, through the adapter's own hand-off."""
    async with opened(job) as (app, broker):
        subscription = app.consumers[0].subscription
        await broker.apply([subscription])
        if not job["letters"]:
            return
        await asyncio.gather(*(broker.publish(job["run"], Record(body, key)) for key, body in orders(_BATCH)))
        feed, deliveries = broker.feed(subscription), []
        await feed.start(_Deaf())
        while len(deliveries) < _BATCH:
            deliveries += await feed.fetch(_BATCH, 2**24)
        for number in range(job["letters"] // _BATCH):
            failure = Failure("ValueError", f"order {number} has no price", "", _TRACEBACK, Tries(4, (4,)), time.time())
            await asyncio.gather(*(feed.forward(delivery, "error", failure) for delivery in deliveries))
        feed.settle(deliveries)
        await feed.close()


async def publish(job, meter):
    """A thousand tasks, each awaiting its own confirmation."""
    app, messages = App("shop"), islice(cycle(list(orders(_BATCH))), job["count"])

    async def send():
        for key, body in messages:
            await app.publish(job["run"], body, key=key)
            meter.tick()

    async with app.running(job["broker"]):
        await asyncio.gather(*(send() for _ in range(_BATCH)))


def listing(job, meter):
    """The whole command, from the start of its process."""
    command = ["dlq", "list", "benchmarks.deadletters.letters:target", "--json", "--broker", job["broker"]]
    began, settings = time.perf_counter(), os.environ | {"LETTERS_SOURCE": job["run"]}
    with subprocess.Popen([sys.executable, "-m", "redrive", *command], stdout=subprocess.PIPE, env=settings) as process:
        meter.watch(process.pid)
        for number, _ in enumerate(process.stdout):
            if not number:
                meter.note("first_s", time.perf_counter() - began)
            # The last few are left out, so that the process is still there to be measured.
            if not meter.over:
                meter.tick()
    if number + 1 != job["letters"]:
        raise RuntimeError(f"{number + 1:,} of {job['letters']:,} letters were listed.")


async def replay(job, meter):
    """The rate is of the whole call. With a trial batch, the app runs in the same process and handles the replays."""
    async with opened(job) as (app, broker), app.running(job["broker"]) if job["trial"] else nullcontext():
        letters, began = DeadLetters(broker, app.consumers), time.perf_counter()
        ended = await letters.replay(
            Filter(), by="benchmark", trial=job["trial"], report=lambda it: meter.tick(it.done - meter.done)
        )
        meter.note("rate", ended.done / (time.perf_counter() - began))
        if ended.done != job["letters"] or await letters.ids():
            raise RuntimeError(f"The replay ended as {ended}, and should have moved {job['letters']:,}.")
