"""Events from RabbitMQ into the store. Each contender acknowledges an event once its row is committed."""

import asyncio
import os
from contextlib import contextmanager
from unittest.mock import patch

import asyncpg
import pika

from benchmarks.harness.web import scattered
from benchmarks.respondent_data.records import HASH, ID, case, uac
from redrive import ServiceOptions
from redrive.cli.logs import configure_logs
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health
from redrive_services.respondent_data import service
from redrive_services.respondent_data.envelopes import CaseEvent, Envelopes
from redrive_services.respondent_data.stores import tables
from redrive_services.respondent_data.stores.postgres import PUT_CASE, PostgresStore
from redrive_services.respondent_data.stores.sqlite import SqliteStore
from redrive_services.respondent_data.tools.generator import event_for

_AT_ONCE = 5000


def _queue(job, kind):
    return f"{job['run']}-{kind}"


def _service(job):
    with patch.dict(os.environ, QUEUECONFIG_CASEQUEUE=_queue(job, "case"), QUEUECONFIG_UACQUEUE=_queue(job, "uac")):
        return service(ServiceOptions(job["broker"], job["store"]))


@contextmanager
def queued(job):
    """`count` events of the job's `kind`, each for a new record."""
    job["broker"] = os.environ["RABBITMQ_URL"]
    try:
        asyncio.run(_fill(job))
        yield
    finally:
        app = _service(job).app
        plan = app.broker(job["broker"], None, Health()).plan([it.subscription for it in app.consumers])
        with pika.BlockingConnection(pika.URLParameters(job["broker"])) as connection:
            for queue in (resource.name for resource in plan if resource.kind == "queue"):
                connection.channel().queue_delete(queue)


async def _fill(job):
    def event(number):
        names = {"key": scattered(job.get("rows", 0) + 1 + number)}
        record = case(ID % names, str(names["key"])) if job["kind"] == "case" else uac(HASH % names, ID % names)
        return event_for(record)

    configure_logs("error", "auto")  # Each start would list what classic queues cannot promise.
    app = _service(job).app
    async with app.running(job["broker"]):  # It creates the queues and the tables.
        app.consumers.clear()
    async with app.running(job["broker"]):
        queue = Queue(_queue(job, job["kind"]), declare=False)
        for start in range(0, job["count"], _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, job["count"]))
            await asyncio.gather(*(app.publish(queue, event(number)) for number in numbers))


async def redrive(job, meter):
    async def counted(self, rows):
        await put(self, rows)
        for _ in rows:
            meter.tick()

    configure_logs("info", "auto")
    store, method = SqliteStore if job["store"].startswith("sqlite") else PostgresStore, f"put_{job['kind']}s"
    put = getattr(store, method)
    setattr(store, method, counted)
    async with _service(job).app.running(job["broker"]):
        await meter.finished()


async def faststream(job, meter):
    """The service's own decoding and statement. It runs concurrently, with no log line or dependency injection."""
    from faststream import AckPolicy
    from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

    async def decoded(message):
        return decode(message.body, ())

    async def no_reset(connection):
        pass

    decode, broker = Envelopes().decoder(CaseEvent), RabbitBroker(job["broker"], logger=None, apply_types=False)
    queue, channel = RabbitQueue(_queue(job, "case"), declare=False), Channel(prefetch_count=job["prefetch"])

    @broker.subscriber(queue, channel=channel, ack_policy=AckPolicy.NACK_ON_ERROR, decoder=decoded)
    async def store(update):
        await pool.execute(PUT_CASE, *tables.case_row(update.payload.collection_case, update.event.time()))
        meter.tick()

    async with asyncpg.create_pool(job["store"], min_size=job["pool"], max_size=job["pool"], reset=no_reset) as pool:
        await broker.start()
        await meter.finished()
        await broker.stop()
