"""The original's sample data, on real Kafka, written and read with the plain client."""

import asyncio
import json
import uuid
from pathlib import Path

import pytest
from aiohttp import web
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.outbox.fixtures import eventually
from tests.services.missions.rig import COMMANDS, TOKEN, UPDATES, command, headers_for

FIXTURES = Path(__file__).parents[4] / "shared" / "fixtures" / "missions"
pytestmark = pytest.mark.skipif(not FIXTURES.is_dir(), reason="the original's sample data is not beside this checkout")

PARTITIONS = 3
TRIP = {
    "responderStartLong": -77.90999,
    "responderStartLat": 34.18323,
    "incidentLong": -77.84856,
    "incidentLat": 34.18408,
    "destinationLong": -77.949,
    "destinationLat": 34.1706,
}


def sample(name):
    return (FIXTURES / name).read_text()


class Topics:
    def __init__(self, url):
        self.name = f"missions-{uuid.uuid4().hex}"
        servers = {"bootstrap.servers": url.removeprefix("kafka://")}
        admin = AdminClient(servers)
        topics = [NewTopic(f"{self.name}.{channel}", PARTITIONS) for channel in (COMMANDS, UPDATES, "events")]
        for created in admin.create_topics(topics).values():
            created.result(60)
        self._producer = Producer(servers)
        self.consumer = Consumer(servers | {"group.id": self.name, "enable.auto.commit": False})
        self.consumer.assign([TopicPartition(f"{self.name}.events", number, 0) for number in range(PARTITIONS)])
        self._events = []
        self.variables = {"MP_MESSAGING_OUTGOING_MISSION_EVENT_TOPIC": f"{self.name}.events"}
        for channel in COMMANDS, UPDATES:
            self.variables[f"mp.messaging.incoming.{channel}.topic"] = f"{self.name}.{channel}"
            self.variables[f"mp.messaging.incoming.{channel}.group.id"] = self.name

    def send(self, channel, value, partition=0):
        value = value if isinstance(value, str) else json.dumps(value)
        self._producer.produce(f"{self.name}.{channel}", value, partition=partition, headers=headers_for(channel))
        assert self._producer.flush(60) == 0

    def events(self, incident=None):
        self._events += [event for event in self.consumer.consume(100, 0) if not event.error()]
        return [event for event in self._events if incident is None or event.key() == incident.encode()]

    async def started(self, incident, **trip):
        self.send(COMMANDS, command(incident, **trip))
        return json.loads((await eventually(lambda: self.events(incident)))[0].value())

    def committed(self, partition):
        return self.consumer.committed([TopicPartition(f"{self.name}.{COMMANDS}", partition)], 60)[0].offset


@pytest.fixture
def topics(kafka_url):
    topics = Topics(kafka_url)
    yield topics
    topics.consumer.close()


async def test_the_samples(start, mapbox, kafka_url, topics, caplog):
    topics.send(COMMANDS, command("before the group existed"))
    rig = await start(broker=kafka_url, **topics.variables)
    await eventually(lambda: all(topics.committed(number) >= 0 for number in range(PARTITIONS)))
    await routes(topics, mapbox)
    await commands(topics, rig)
    await updates(topics, rig)
    await a_bad_token(topics, mapbox, rig)
    assert not topics.events("before the group existed")
    assert TOKEN not in caplog.text


async def routes(topics, mapbox):
    expected = json.loads(sample("directions.steps.json"))
    mapbox.answer = lambda request: sample("directions.json")
    assert (await topics.started("driving", **TRIP))["steps"] == expected
    assert "/driving/-77.90999,34.18323;-77.84856,34.18408;-77.949,34.1706?" in mapbox.requests[0]

    mapbox.answer = lambda request: sample("directions.json" if "cycling" in request.path else "no-route.json")
    assert (await topics.started("cycling", **TRIP))["steps"] == expected

    mapbox.answer = lambda request: sample("no-route.json")
    assert [tuple(step.values()) for step in (await topics.started("none", **TRIP))["steps"]] == [
        (34.1832, -77.91, False, False),
        (34.1841, -77.8486, True, False),
        (34.1706, -77.949, False, True),
    ]

    mapbox.answer = lambda request: sample("three-routes.json")
    steps = (await topics.started("three"))["steps"]
    assert (steps[0]["lat"], steps[0]["lon"]) == (37.7744, -122.4354)
    assert [(step["wayPoint"], step["destination"]) for step in steps] == [(False, False)] * 9 + [(True, False)]


async def commands(topics, rig):
    await rig.http.post("/api/missions/clear")
    one, before = json.loads(sample("create-command.json")), len(topics.events())
    lines = sample("create-commands.jsonl").splitlines()
    topics.send(COMMANDS, {name: value for name, value in one.items() if "Start" not in name} | {"incidentId": "no"})
    topics.send(COMMANDS, one)
    for number, line in enumerate(lines):
        topics.send(COMMANDS, json.dumps(line), number % PARTITIONS)
    await rig.idle()
    await eventually(lambda: len(topics.events()) == before + 56)

    stored = {(mission["incidentId"], mission["responderId"]): mission for mission in await rig.missions()}
    assert len(stored) == 56
    for given in [one, *map(json.loads, lines)]:
        mission = stored[given["incidentId"], given["responderId"]]
        assert {name: mission[name] for name in TRIP} == {name: float(given[name]) for name in TRIP}
        assert mission["status"] == "CREATED"
        assert mission in [json.loads(event.value()) for event in topics.events(given["incidentId"])]


async def updates(topics, rig):
    await topics.started("incident", responderId="responder")
    for status in "MOVING", "PICKEDUP", "DROPPED":
        topics.send(UPDATES, json.loads(sample("location-update.json")) | {"status": status})
    await eventually(lambda: len(topics.events("incident")) == 3)
    events = [(dict(event.headers())["ce_type"], json.loads(event.value())) for event in topics.events("incident")]
    assert [(kind, mission["status"], len(mission["responderLocationHistory"])) for kind, mission in events] == [
        (b"MissionStartedEvent", "CREATED", 0),
        (b"MissionPickedUpEvent", "UPDATED", 2),
        (b"MissionCompletedEvent", "COMPLETED", 3),
    ]
    assert events[-1][1] in await rig.missions()


async def a_bad_token(topics, mapbox, rig):
    def answer(request):
        refused = "-77.90999" in request.path
        return web.Response(status=401, text=sample("invalid-token.json")) if refused else sample("directions.json")

    await rig.idle()
    mapbox.answer, offset = answer, topics.committed(1)
    topics.send(COMMANDS, command("refused", **TRIP), partition=1)
    topics.send(COMMANDS, command("behind"), partition=1)
    await eventually(lambda: any(held.tries > 20 for held in rig.runtime.held()))
    await topics.started("elsewhere")
    assert (topics.committed(1), topics.events("behind")) == (offset, [])

    mapbox.answer = lambda request: sample("directions.json")
    await eventually(lambda: topics.events("refused") and topics.events("behind"))
    await eventually(lambda: asyncio.to_thread(lambda: topics.committed(1) == offset + 2))
