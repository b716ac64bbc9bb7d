"""Publishes at a steady rate until it is killed: `python -m benchmarks.delay.senders NAME JOB`.

Each order's number is the time of its publishing, on the clock that all processes share.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from itertools import cycle

import msgspec
import uvloop

from benchmarks.harness import Job
from benchmarks.harness.data import KEYS, decode_order, encode, orders
from redrive import App
from redrive.cli.loop import calm_collector

Send = Callable[[bytes, bytes], object]


async def _pace(rate: float, send: Send, between: Callable[[], object] = lambda: None) -> None:
    samples = cycle([decode_order(body) for _, body in orders(KEYS)])
    calm_collector()
    began, sent = time.monotonic(), 0
    while True:
        for _ in range(int((time.monotonic() - began) * rate) - sent):
            order, sent = next(samples), sent + 1
            order.number = time.monotonic_ns()
            # Keys take turns, so that no message waits for the one before it.
            send(b"%d" % (sent % KEYS), encode(order))
        between()
        await asyncio.sleep(max(0.001, 1 / rate))


async def with_redrive(job: Job) -> None:
    app, confirmations = App("sender"), asyncio.Queue()

    async def confirm() -> None:
        while True:
            await (await confirmations.get())

    def send(key: bytes, body: bytes) -> None:
        confirmations.put_nowait(app.publish(job["source"], body, key=key))

    async with app.running(job["broker"]):
        await asyncio.gather(confirm(), _pace(job["rate"], send))


async def bare_kafka(job: Job) -> None:
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": job["servers"], "enable.idempotence": True, "linger.ms": job["linger"]})
    producer.list_topics(job["source"])
    await _pace(job["rate"], lambda key, body: producer.produce(job["source"], body, key), lambda: producer.poll(0))


async def bare_rabbitmq(job: Job) -> None:
    import pika

    from benchmarks.rabbitmq.bare import open_channel

    channel = await open_channel(job)
    channel.confirm_delivery(lambda _: None)

    def send(key: bytes, body: bytes) -> None:
        properties = pika.BasicProperties(delivery_mode=2, headers={"redrive-key": key.decode()})
        channel.basic_publish(job["source"], "", body, properties, mandatory=True)

    await _pace(job["rate"], send)


if __name__ == "__main__":
    uvloop.run(globals()[sys.argv[1]](msgspec.json.decode(sys.argv[2])))
