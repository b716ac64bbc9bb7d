"""Commands and location updates from Kafka. A command is routed by a local stub, with MapBox's rate limit lifted."""

import asyncio
import itertools
import os
from contextlib import contextmanager

from benchmarks.harness.web import row_numbers
from benchmarks.kafka.topics import delete_topics
from benchmarks.missions.records import command, location
from redrive import App, ServiceOptions
from redrive.cli.logs import configure_logs
from redrive.codecs import CloudEvents
from redrive_services.missions import service
from redrive_services.missions.dispatch import Dispatch

_PARTITIONS = {"redrive.partitions": 15}
_BACKLOG = 12_000


@contextmanager
def queued(job):
    job |= {"broker": os.environ["KAFKA_URL"], "count": _BACKLOG}
    try:
        asyncio.run(_fill(job))
        yield
    finally:
        delete_topics(f"{job['run']}.")


async def _fill(job):
    if job["handler"] == "create_mission":
        type, make, numbers = "CreateMissionCommand", command, itertools.count(job["rows"] + 1)
    else:
        type, make, numbers = "ResponderLocationUpdatedEvent", location, itertools.cycle(row_numbers(job["rows"]))
    app, codec, topic = App("sender"), CloudEvents(type=type, source="benchmark"), f"{job['run']}.{job['handler']}"
    async with app.running(job["broker"], options=_PARTITIONS):
        chosen = itertools.islice(numbers, job["count"])
        await asyncio.gather(*(app.publish(topic, make(n), key=str(n), codec=codec) for n in chosen))


async def consume(job, meter):
    async def counted(dispatch, event):
        await handler(dispatch, event)
        meter.tick()

    configure_logs("info", "auto")
    handler = getattr(Dispatch, job["handler"])
    counted.__annotations__ = {"event": next(iter(handler.__annotations__.values()))}
    setattr(Dispatch, job["handler"], counted)
    os.environ.update(
        MAPBOX_URL=f"http://127.0.0.1:{job['stub'][0]}",
        MAPBOX_TOKEN="pk.benchmark",
        MAPBOX_RATE_LIMIT=str(10**9),
        MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_GROUP_ID=job["run"],
        MP_MESSAGING_CONNECTOR_SMALLRYE_KAFKA_AUTO_OFFSET_RESET="earliest",
        MP_MESSAGING_INCOMING_MISSION_COMMAND_TOPIC=f"{job['run']}.create_mission",
        MP_MESSAGING_INCOMING_RESPONDER_LOCATION_UPDATE_TOPIC=f"{job['run']}.update_location",
        MP_MESSAGING_OUTGOING_MISSION_EVENT_TOPIC=f"{job['run']}.events",
    )
    async with service(ServiceOptions(store=job["store"])).app.running(job["broker"], options=_PARTITIONS):
        await meter.finished()
