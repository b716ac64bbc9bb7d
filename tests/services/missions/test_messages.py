"""Framing, commands, routes and location updates."""

import json
import time
import uuid
from datetime import datetime

import pytest

from tests.services.missions.rig import COMMANDS, DEAD_LETTERS, STRATEGY, TOKEN, UPDATES, command, directions, update

STRUCTURED = {"content-type": "application/cloudevents+json", "ce_id": None}


def envelope(data, kind="CreateMissionCommand", **changes):
    attributes = {"specversion": "1.0", "id": "1", "source": "s", "type": kind, "datacontenttype": "application/json"}
    return json.dumps(attributes | {"data": data} | changes)


def without(value, name):
    return {key: one for key, one in value.items() if key != name}


def flags(mission):
    return [(step["lon"], step["lat"], step["wayPoint"], step["destination"]) for step in mission["steps"]]


async def test_a_command_becomes_a_mission_and_an_event(rig, mapbox):
    given = command(7, responderStartLat="34.076286686963115123", incidentLong="-77.94900", status="FAILED", other=1)
    await rig.handle(COMMANDS, given | {"destinationLat": 50, "destinationLong": 1e-7})

    (event,) = rig.published()
    mission = event.json()
    assert list(mission) == ["id", *command(), "responderLocationHistory", "status", "steps"]
    assert str(uuid.UUID(mission["id"])) == mission["id"]
    assert (mission["incidentId"], mission["status"], mission["responderLocationHistory"]) == ("7", "CREATED", [])
    assert b'"responderStartLat":34.076286686963115123,' in event.body
    assert flags(mission) == [(1, 2, False, False), (3, 4, True, False), (5, 6, False, True)]
    assert await rig.missions() == [mission]

    headers = {name: value.decode() for name, value in event.headers}
    assert uuid.UUID(headers.pop("ce_id"))
    assert abs(datetime.fromisoformat(headers.pop("ce_time")).timestamp() - time.time()) < 600
    assert event.key == b"7"
    assert headers == {
        "ce_specversion": "1.0",
        "ce_type": "MissionStartedEvent",
        "ce_source": "emergency-response/mission-service",
        "ce_datacontenttype": "application/json",
        "content-type": "application/json",
    }
    assert mapbox.requests == [
        "/directions/v5/mapbox/driving/-0.1,34.076287;-77.949,51.6;0,50"
        f"?access_token={TOKEN}&geometries=polyline6&overview=full&steps=true"
    ]


async def test_a_given_id_history_and_steps_are_kept(rig):
    history = [{"lat": 1.5, "lon": 2.5, "timestamp": 3}]
    await rig.handle(COMMANDS, command(id="mine", steps=[{"lat": 9, "lon": 8}], responderLocationHistory=history))
    (mission,) = await rig.missions()
    assert (mission["id"], mission["responderLocationHistory"]) == ("mine", history)
    assert flags(mission)[:2] == [(8, 9, False, False), (1, 2, False, False)]


async def test_every_framing_is_read(rig):
    await rig.send(COMMANDS, json.dumps(json.dumps(command("quoted"))))
    await rig.send(COMMANDS, command("any version"), ce_specversion="9", **{"content-type": "Application/JSON"})
    await rig.send(COMMANDS, envelope(json.dumps(command("text"))), **STRUCTURED)
    await rig.send(COMMANDS, json.dumps(envelope(json.dumps(command("quoted envelope")))), **STRUCTURED)
    await rig.idle()
    found = {mission["incidentId"] for mission in await rig.missions()}
    assert found == {"quoted", "any version", "text", "quoted envelope"}


async def test_fault_2_object_data_and_null_steps_succeed(rig):
    await rig.handle(COMMANDS, envelope(command(steps=None, responderLocationHistory=None)), **STRUCTURED)
    await rig.handle(UPDATES, envelope(update("PICKEDUP"), "ResponderLocationUpdatedEvent"), **STRUCTURED)
    assert rig.events == ["MissionStartedEvent", "MissionPickedUpEvent"]


@pytest.mark.parametrize("strategy", ["pause", "fail", "dead-letter-queue"])
async def test_records_that_are_not_commands_are_logged_and_skipped(start, mapbox, caplog, strategy):
    rig = await start(**{STRATEGY: strategy})
    bad_headers = [
        *({name: None} for name in ("ce_id", "ce_source", "ce_type", "ce_specversion")),
        {"ce_id": None, "CE_ID": "1"},
        {"ce_type": "createmissioncommand"},
        {"ce_type": "Other", "content-type": "text/plain"},
    ]
    for headers in bad_headers:
        await rig.send(COMMANDS, command(), **headers)
    await rig.idle()

    assert not (await rig.missions() or rig.events or mapbox.requests)
    assert not (rig.letters() or rig.letters(kind="error") or rig.published(DEAD_LETTERS))
    assert caplog.text.count("Skipped") == len(bad_headers)


@pytest.mark.parametrize("strategy", ["pause", "fail", "dead-letter-queue", "ignore"])
async def test_commands_that_are_not_valid_are_kept_and_stop_nothing(start, mapbox, caplog, strategy):
    rig = await start(**{STRATEGY: strategy})
    bad_headers = [
        {"content-type": None, "ce_datacontenttype": "application/json"},
        {"content-type": "application/json; charset=UTF-8"},
    ]
    bad_values = [
        *(without(command(), name) for name in command()),
        *(command(**{name: None}) for name in command()),
        *(command(" "), command(responder=""), command(incidentLat="SECRET"), command(incidentLat=True)),
        *("[]", "SECRET", "", b"\xff", b'{"incidentId": "\xff"}'),
    ]
    for headers in bad_headers:
        await rig.send(COMMANDS, command(), **headers)
    await rig.send(COMMANDS, envelope(command(), datacontenttype=None), **STRUCTURED)
    await rig.handle(COMMANDS, *bad_values)

    assert not (await rig.missions() or rig.events or rig.letters(kind="error") or mapbox.requests)
    kept = rig.published(DEAD_LETTERS) if strategy == "dead-letter-queue" else rig.letters()
    assert len(kept) == (0 if strategy == "ignore" else len(bad_headers) + 1 + len(bad_values))
    assert "SECRET" not in caplog.text + repr([letter.failure for letter in kept])


async def test_updates_that_are_not_valid_are_set_aside_and_those_with_no_mission_skipped(rig):
    await rig.handle(COMMANDS, command("7"))
    good = update("PICKEDUP", "7")
    changes = [{"lat": "1"}, {"human": 0}, {"continue": "true"}, {"missionId": " "}, {"incidentId": 7}, {"lon": None}]
    bad = [*(without(good, name) for name in good), *(good | change for change in changes)]
    await rig.handle(UPDATES, *bad, json.dumps(json.dumps(good)), update("PICKEDUP", "unknown"))
    (mission,) = await rig.missions()
    assert (mission["status"], mission["responderLocationHistory"]) == ("CREATED", [])
    assert len(rig.letters(UPDATES)) == len(bad) + 1


async def test_updates_move_a_mission_through_its_states(rig):
    await rig.handle(COMMANDS, command())
    await rig.handle(UPDATES, *map(update, ["MOVING", "pickedup", "PICKEDUP", "WAITING", "DROPPED"]))

    assert rig.events == ["MissionStartedEvent", "MissionPickedUpEvent", "MissionCompletedEvent"]
    missions = [event.json() for event in rig.published()]
    assert [(one["status"], len(one["responderLocationHistory"])) for one in missions] == [
        ("CREATED", 0),
        ("UPDATED", 3),
        ("COMPLETED", 5),
    ]
    assert len({event.headers["ce_id"] for event in rig.published()}) == 3
    assert await rig.missions() == missions[-1:]
    now = pytest.approx(time.time() * 1000, abs=600_000)
    assert missions[-1]["responderLocationHistory"][0] == {"lat": 51.123456789, "lon": -1, "timestamp": now}


async def test_fault_8_a_late_or_repeated_status_only_adds_to_the_history(rig):
    await rig.handle(COMMANDS, command(), command("direct"))
    await rig.handle(UPDATES, *map(update, ["PICKEDUP", "PICKEDUP", "DROPPED", "PICKEDUP", "DROPPED"]))
    await rig.handle(UPDATES, update("DROPPED", "direct"))
    assert rig.events[2:] == ["MissionPickedUpEvent", "MissionCompletedEvent", "MissionCompletedEvent"]
    states = {(mission["status"], len(mission["responderLocationHistory"])) for mission in await rig.missions()}
    assert states == {("COMPLETED", 5), ("COMPLETED", 1)}


async def test_updates_on_different_partitions_do_not_overwrite_each_other(rig):
    await rig.handle(COMMANDS, command())
    await rig.handle(UPDATES, *[update()] * 40, key=None)
    assert len((await rig.missions())[0]["responderLocationHistory"]) == 40


async def test_fault_7_a_redelivery_changes_and_announces_nothing(rig, mapbox):
    await rig.handle(COMMANDS, command(), ce_id="first")
    await rig.handle(UPDATES, update("DROPPED"))
    before = await rig.missions()
    await rig.handle(COMMANDS, command(), ce_id="first")
    await rig.handle(COMMANDS, command(incidentLat="51.600"), ce_id="sent again")
    assert await rig.missions() == before
    assert (len(rig.events), len(mapbox.requests)) == (2, 1)


async def test_another_trip_replaces_the_mission_and_redelivering_both_does_not(rig):
    for _ in range(2):
        await rig.send(COMMANDS, command(), ce_id="first")
        await rig.handle(COMMANDS, command(destinationLat=52), ce_id="second")
    first, second = (event.json() for event in rig.published())
    assert first["id"] != second["id"]
    assert await rig.missions() == [second]


async def test_another_id_replaces_the_mission_though_the_trip_is_the_same(rig):
    await rig.handle(COMMANDS, command(id="a"), command(id="a"), command(id="b"))
    assert [event.json()["id"] for event in rig.published()] == ["a", "b"]


async def test_a_repeat_stays_one_when_it_is_redelivered_after_its_mission_was_replaced(rig):
    for _ in range(2):
        await rig.send(COMMANDS, command(), ce_id="first")
        await rig.send(COMMANDS, command(), ce_id="sent again")
        await rig.handle(COMMANDS, command(destinationLat=52), ce_id="second")
    assert [event.json()["destinationLat"] for event in rig.published()] == [51.7, 52]
    assert [mission["destinationLat"] for mission in await rig.missions()] == [52]


@pytest.mark.parametrize("nothing", ["", '{"code": "NoSegment"}', '{"routes": []}'])
async def test_with_no_route_it_tries_cycling_and_then_takes_the_three_points(rig, mapbox, nothing):
    mapbox.answer = lambda request: nothing
    await rig.handle(COMMANDS, command(responderStartLat=2.00005, responderStartLong=-2.00025))
    assert mapbox.profiles == ["driving", "cycling"]
    assert flags((await rig.missions())[0]) == [
        (-2.0003, 2.0001, False, False),
        (-0.2, 51.6, True, False),
        (-0.3, 51.7, False, True),
    ]


async def test_steps_keep_duplicates_round_ties_outwards_and_flag_each_arrival(rig, mapbox):
    route = json.loads(directions([("ARRIVE", -1.00005, 0.30015)], [("turn", 1, 1)] * 2, [("arrive", 2, 2)] * 2))
    route["routes"][0]["legs"].append({})
    mapbox.answer = lambda request: json.dumps(route)
    await rig.handle(COMMANDS, command())
    expected = [(-1.0001, 0.3002, True, False), *[(1, 1, False, False)] * 2, *[(2, 2, False, True)] * 2]
    assert flags((await rig.missions())[0]) == expected
