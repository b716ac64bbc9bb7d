"""Declares and fills a queue for each run, checks what the run left in it, and removes it afterwards."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import msgspec
import pika

from benchmarks.harness import Job, Measurement
from benchmarks.harness.data import Order, in_batches, orders
from benchmarks.harness.rows import shorten
from benchmarks.harness.workloads import always_fails, check_published
from redrive.brokers.choose import build_broker
from redrive.brokers.records import Record
from redrive.brokers.subscription import Subscription
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health

_SETTLING_TRIES = 100


def source_of(job: Job) -> str | Queue:
    """The topic, or with `settings` in the job, a queue of that kind on it."""
    return Queue(job["queue"], bind=job["source"], **job["settings"]) if "settings" in job else job["source"]


def backlog(count: int, /, *, query: str = "", **shape: int) -> Callable[[bool], AbstractContextManager[Job]]:
    """A contender's own `count` overrides this one, since a slow one would never reach the end.

    `query` has redrive's options, as in a URL.
    """

    def prepare(quick: bool) -> AbstractContextManager[Job]:
        url = os.environ["RABBITMQ_URL"]
        job = {"broker": f"{url}?{query}" if query else url, "pika_url": url.rstrip("/") + "/%2F", "quick": quick}
        return nullcontext(job | {"count": count, "shape": shape})

    return prepare


@contextmanager
def stage(job: Job) -> Iterator[None]:
    """Every contender gets the same queue, the one that redrive declares by default."""
    job |= {"source": job["run"], "group": "g", "queue": f"{job['run']}.g"}
    if job["quick"]:
        job["count"] //= 5
        shorten(job)
    subscriptions = [Subscription(source_of(job), "g")]
    if job.get("work") == "publish":
        job["sink"] = f"{job['run']}-sink"
        subscriptions.append(Subscription(job["sink"], "g"))
    try:
        asyncio.run(_fill(job, subscriptions))
        yield
    finally:
        with _channel(job) as channel:
            for resource in _broker(job).plan(subscriptions):
                if resource.kind != "binding":
                    getattr(channel, f"{resource.kind}_delete")(resource.name)
            for dramatiqs in ("DQ", "XQ"):
                channel.queue_delete(f"{job['queue']}.{dramatiqs}")


def verify(job: Job, measurement: Measurement) -> None:
    """All that was published must be there. What was consumed must be gone, and nothing else."""
    settings = job.get("settings", {})
    if settings.get("type") == "stream" or settings.get("auto_ack"):
        return  # A stream's count is that of its last statistics, and auto_ack loses messages by design.
    dead = asyncio.run(_dead_letters(job))
    if healthy := sum(job.get("work") != "faulty" or not always_fails(order) for order in dead):
        raise RuntimeError(f"{healthy:,} healthy messages were dead-lettered.")
    least = measurement.done if job.get("publishes") else job["count"] - measurement.done - len(dead)
    most = job["count"] if job.get("publishes") else least + job.get("unacknowledged", 0)
    with _channel(job) as channel:
        if job.get("work") == "publish":
            check_published(channel.queue_declare(f"{job['sink']}.g", passive=True).method.message_count, measurement)
        for _ in range(_SETTLING_TRIES):
            left = channel.queue_declare(job["queue"], passive=True).method.message_count
            if least <= left <= most:
                return
            channel.connection.sleep(0.1)
    raise RuntimeError(f"The queue holds {left:,} messages, and should hold from {least:,} to {most:,}.")


def _broker(job: Job) -> Any:
    return build_broker(job["broker"], {}, Health())


@contextmanager
def _channel(job: Job) -> Iterator[Any]:
    with pika.BlockingConnection(pika.URLParameters(job["pika_url"])) as connection:
        yield connection.channel()


async def _fill(job: Job, subscriptions: list[Subscription]) -> None:
    broker = _broker(job)
    await broker.open()
    try:
        await broker.apply(subscriptions)
        for batch in in_batches(orders(0 if job.get("publishes") else job["count"], **job.get("shape", {})), 10_000):
            await asyncio.gather(*(broker.publish(job["source"], Record(body, key)) for key, body in batch))
    finally:
        await broker.close()


async def _dead_letters(job: Job) -> list[Order]:
    batches = _broker(job).dead_letters(Subscription(source_of(job), "g"))
    return [msgspec.json.decode(letter.body or b"", type=Order) async for batch in batches for letter in batch]
