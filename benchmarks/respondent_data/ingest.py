"""Case events from RabbitMQ into PostgreSQL. Each contender acknowledges an event once its row is committed."""

import asyncio
import os

import asyncpg

from benchmarks.respondent_data.records import ID, case, scattered
from redrive import ServiceOptions
from redrive.cli.logs import configure_logs
from redrive.rabbitmq import Queue
from redrive_services.respondent_data import service
from redrive_services.respondent_data.generator import event_for
from redrive_services.respondent_data.inbound import CaseEvent, Envelopes
from redrive_services.respondent_data.stores import tables
from redrive_services.respondent_data.stores.postgres import PUT_CASE, PostgresStore


def service_for(job):
    os.environ.update(QUEUECONFIG_CASEQUEUE=job["run"], QUEUECONFIG_UACQUEUE=f"{job['run']}-uac")
    return service(ServiceOptions(job["broker"], job["store"]))


async def fill(job):
    app = service_for(job).app
    async with app.running(job["broker"]):  # It creates the queues and the tables.
        app.consumers.clear()
    async with app.running(job["broker"]):
        queue = Queue(job["run"], declare=False)
        for start in range(0, job["count"], 5000):
            numbers = map(scattered, range(start, min(start + 5000, job["count"])))
            await asyncio.gather(*(app.publish(queue, event_for(case(ID % n, str(n)))) for n in numbers))


async def redrive(job, meter):
    async def counted(store, case, time):
        await put_case(store, case, time)
        meter.tick()

    configure_logs("info", "auto")
    put_case, PostgresStore.put_case = PostgresStore.put_case, counted
    async with service_for(job).app.running(job["broker"]):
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
    queue, channel = RabbitQueue(job["run"], declare=False), Channel(prefetch_count=job["prefetch"])

    @broker.subscriber(queue, channel=channel, ack_policy=AckPolicy.NACK_ON_ERROR, decoder=decoded)
    async def store(update):
        await pool.execute(PUT_CASE, *tables.case_row(update.payload.collection_case, update.event.time()))
        meter.tick()

    async with asyncpg.create_pool(job["store"], min_size=job["pool"], max_size=job["pool"], reset=no_reset) as pool:
        await broker.start()
        await meter.finished()
        await broker.stop()
