"""Commands from Kafka: each is routed by a local stub, stored and announced. MapBox's rate limit is lifted."""

import asyncio
import os

from benchmarks.missions.load import healthy
from benchmarks.missions.records import command
from redrive import App, ServiceOptions
from redrive.cli.logs import configure_logs
from redrive.codecs import CloudEvents
from redrive_services.missions import service
from redrive_services.missions.dispatch import Dispatch

PARTITIONS = {"redrive.partitions": 15}


async def fill(job):
    app, codec = App("sender"), CloudEvents(type="CreateMissionCommand", source="benchmark")
    async with app.running(job["broker"], options=PARTITIONS):
        topic = f"{job['run']}.commands"
        await asyncio.gather(*(app.publish(topic, command(n), key=str(n), codec=codec) for n in range(job["count"])))


async def redrive(job, meter):
    async def counted(*arguments):
        await announce(*arguments)
        meter.tick()

    configure_logs("info", "auto")
    announce, Dispatch._announce = Dispatch._announce, counted
    async with healthy("benchmarks.missions.bare", "0") as (port, _):
        os.environ.update(
            MAPBOX_URL=f"http://127.0.0.1:{port}",
            MAPBOX_TOKEN="pk.benchmark",
            MAPBOX_RATE_LIMIT=str(10**9),
            MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_GROUP_ID=job["run"],
            MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_AUTO_OFFSET_RESET="earliest",
            MP_MESSAGING_INCOMING_MISSION_COMMAND_TOPIC=f"{job['run']}.commands",
            MP_MESSAGING_INCOMING_RESPONDER_LOCATION_UPDATE_TOPIC=f"{job['run']}.updates",
            MP_MESSAGING_OUTGOING_MISSION_EVENT_TOPIC=f"{job['run']}.events",
        )
        async with service(ServiceOptions(store=job["store"])).app.running(job["broker"], options=PARTITIONS):
            await meter.finished()
