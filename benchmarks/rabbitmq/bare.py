"""pika alone, on its asyncio adapter: the most that a Python client of this queue can do with it."""

import asyncio
from itertools import cycle
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import KEYS, decode_order, orders


async def consume(job: Job, meter: Meter) -> None:
    """At least once: it decodes each message, and acknowledges them in batches."""
    decode, prefetch = decode_order, job.get("prefetch", 5000)

    def on_message(channel: Any, method: Any, _properties: Any, body: bytes) -> None:
        decode(body)
        meter.tick()
        if method.delivery_tag % (prefetch // 10) == 0:
            channel.basic_ack(method.delivery_tag, multiple=True)

    channel = await open_channel(job)
    channel.basic_qos(prefetch_count=prefetch)
    channel.basic_consume(job["queue"], on_message)
    await meter.finished()


async def publish(job: Job, meter: Meter) -> None:
    """Persistent, mandatory and confirmed, with the same key header. It tracks nothing for each message."""
    messages = cycle(list(orders(KEYS)))
    unconfirmed: set[int] = set()
    sent = confirmed_to = 0

    def top_up() -> None:
        nonlocal sent
        while len(unconfirmed) < job["in_flight"] and sent < job["count"] and not meter.over:
            key, body = next(messages)
            properties = pika.BasicProperties(delivery_mode=2, headers={"redrive-key": key.decode()})
            channel.basic_publish(job["source"], "", body, properties, mandatory=True)
            sent += 1
            unconfirmed.add(sent)

    def on_confirm(frame: Any) -> None:
        nonlocal confirmed_to
        assert isinstance(frame.method, pika.spec.Basic.Ack)
        before, tag = len(unconfirmed), frame.method.delivery_tag
        unconfirmed.difference_update(range(confirmed_to + 1, tag + 1) if frame.method.multiple else (tag,))
        confirmed_to = tag if frame.method.multiple else confirmed_to
        meter.tick(before - len(unconfirmed))
        top_up()

    channel = await open_channel(job)
    channel.confirm_delivery(on_confirm, lambda _: top_up())
    await meter.finished()


async def open_channel(job: Job) -> Any:
    opened = asyncio.get_running_loop().create_future()
    AsyncioConnection(
        pika.URLParameters(job["pika_url"]), lambda connection: connection.channel(on_open_callback=opened.set_result)
    )
    return await opened
