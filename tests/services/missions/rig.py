"""The service on the test's loop, beside a MapBox stub."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager

import httpx
from aiohttp import web

from redrive import ServiceOptions
from redrive.clock import Clock
from redrive.testing import MemoryServer
from redrive_services.missions import service

TOKEN = "pk.SECRET"
COMMANDS, UPDATES = "mission-command", "responder-location-update"
TYPES = {COMMANDS: "CreateMissionCommand", UPDATES: "ResponderLocationUpdatedEvent"}
STRATEGY = "MP_MESSAGING_INCOMING_MISSION_COMMAND_FAILURE_STRATEGY"
DEAD_LETTERS = "dead-letter-topic-mission-command"
DELAY = "MISSION_SOURCE_REBALANCER_CONSUMER_RESUME"


def command(incident="i", responder="r", **changes):
    return {
        "incidentId": incident,
        "responderId": responder,
        "responderStartLat": 51.5,
        "responderStartLong": -0.1,
        "incidentLat": 51.6,
        "incidentLong": -0.2,
        "destinationLat": 51.7,
        "destinationLong": -0.3,
    } | changes


def update(status="MOVING", incident="i", responder="r", **changes):
    ids = {"responderId": responder, "missionId": "m", "incidentId": incident}
    return ids | {"status": status, "lat": 51.123456789, "lon": -1, "human": False, "continue": True} | changes


def headers_for(channel, **changes):
    headers = {"ce_specversion": "1.0", "ce_id": str(uuid.uuid4()), "ce_source": "test", "ce_type": TYPES[channel]}
    headers |= {"content-type": "application/json"} | changes
    return {name: value for name, value in headers.items() if value is not None}


def directions(*legs):
    steps = [[{"maneuver": {"type": kind, "location": [lon, lat]}} for kind, lon, lat in leg] for leg in legs]
    return json.dumps({"routes": [{"legs": [{"steps": leg} for leg in steps]}]})


ROUTE = directions([("depart", 1, 2), ("arrive", 3, 4)], [("arrive", 5, 6)])


class MapBoxStub:
    """`answer(request)` gives a response, or the text of one with status 200."""

    def __init__(self):
        self.requests = []
        self.answer = lambda request: ROUTE

    @property
    def profiles(self):
        return [path.split("/")[4] for path in self.requests]

    @asynccontextmanager
    async def serving(self):
        async def handle(request):
            self.requests.append(request.raw_path)
            answer = self.answer(request)
            return web.Response(text=answer) if isinstance(answer, str) else answer

        runner = web.ServerRunner(web.Server(handle, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()


class Rig:
    def __init__(self, store, broker=None):
        self.service = service(ServiceOptions(store=store))
        self.app = self.service.app
        self.server = MemoryServer(partitions=4)
        self.runtime = self.app.running(broker) if broker else self.app.runtime_on(self.server.connect, Clock())
        self.topics = dict(zip(TYPES, (one.subscription.source for one in self.app.consumers), strict=True))
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(self.service.web), base_url="http://127.0.0.1")

    async def send(self, channel, value, *, key="i", **headers):
        await self.app.publish(self.topics[channel], value, key=key, headers=headers_for(channel, **headers))

    async def handle(self, channel, *values, **options):
        for value in values:
            await self.send(channel, value, **options)
        await self.idle()

    async def idle(self):
        await asyncio.wait_for(self.runtime.until_idle(), 60)

    async def missions(self):
        return (await self.http.get("/api/missions")).raise_for_status().json()

    def published(self, topic="mission-event"):
        return self.server.topic(topic).messages

    @property
    def events(self):
        return [message.headers["ce_type"].decode() for message in self.published()]

    def letters(self, channel=COMMANDS, kind="invalid"):
        return self.published(f"{channel}.mission-service.{kind}")
