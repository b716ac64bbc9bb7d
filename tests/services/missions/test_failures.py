"""What happens when MapBox, the store or the broker fails, or a record can never succeed."""

import asyncio
import logging
import time

import pytest
from aiohttp import web

from redrive import PublishRefused, ServiceOptions, Stopped, TooLarge, Unavailable
from redrive.testing import Kit
from redrive_services.missions import api, planner, service
from redrive_services.missions.stores.sqlite import SqliteMissions
from tests.outbox.fixtures import eventually
from tests.services.missions.rig import (
    COMMANDS,
    DEAD_LETTERS,
    ROUTE,
    STRATEGY,
    TOKEN,
    UPDATES,
    command,
    headers_for,
    update,
)


def status(code, **headers):
    return lambda request: web.Response(status=code, text=str(request.url), headers=headers)


def hang_up(request):
    request.transport.close()
    return ""


def tries(rig):
    return max((held.tries for held in rig.runtime.held()), default=0)


def fail(patch, owner, name, error=Unavailable):
    async def refuse(*arguments, **options):
        raise error("down")

    patch.setattr(owner, name, refuse)


@pytest.mark.parametrize(
    "answer",
    [*map(status, [401, 403, 404, 429, 500, 503]), status(302, Location="/"), lambda request: "<html>", hang_up],
)
async def test_a_mapbox_failure_holds_only_its_partition_and_resumes_in_order(rig, mapbox, caplog, answer):
    caplog.set_level(logging.DEBUG)
    mapbox.answer = lambda request: answer(request) if "-9," in request.path else ROUTE
    await rig.send(COMMANDS, command("failing", responderStartLong=-9), key="a")
    await rig.send(COMMANDS, command("behind"), key="a")
    await rig.send(COMMANDS, command("i"), key="b")
    await eventually(lambda: rig.events and tries(rig) > 6)
    assert [event.key for event in rig.published()] == [b"i"]
    assert (await rig.http.get("/health")).status_code == 200
    assert TOKEN not in str(rig.runtime.held())

    mapbox.answer = lambda request: ROUTE
    await rig.idle()
    assert [event.key for event in rig.published()] == [b"i", b"failing", b"behind"]
    assert set(mapbox.profiles) == {"driving"}
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("try_takes", [0, 20])
def test_faults_1_and_4_the_wait_doubles_to_its_maximum_and_stays_there(monkeypatch, try_takes):
    async def steps(planner, trip):
        await asyncio.sleep(try_takes)
        if len(kit.tries) <= 70:
            raise Unavailable("down")
        return []

    monkeypatch.setenv("MAPBOX_OFFLINE", "true")
    monkeypatch.setattr(planner.Planner, "steps", steps)
    with Kit(service(ServiceOptions(store="sqlite:///missions.db")).app) as kit:
        kit.publish(COMMANDS, command(), headers=headers_for(COMMANDS))
        kit.run_until_idle()
        waits = [round(later.at - tried.ended_at) for tried, later in zip(kit.tries, kit.tries[1:], strict=False)]
        assert waits == [10, 20, 40, 80, 160] + [300] * 65
        assert len(kit.published("mission-event")) == 1


@pytest.mark.parametrize("cause", ["no mission", "another type", "no payload"])
def test_a_long_run_of_useless_records_holds_nothing_up(monkeypatch, cause):
    monkeypatch.setenv("MAPBOX_OFFLINE", "true")
    headers = headers_for(COMMANDS if cause == "another type" else UPDATES)
    with Kit(service(ServiceOptions(store="sqlite:///missions.db")).app) as kit:
        kit.publish(COMMANDS, command(), headers=headers_for(COMMANDS))
        kit.run_until_idle()
        for _ in range(120):
            kit.publish(UPDATES, {} if cause == "no payload" else update(incident="gone"), key="r", headers=headers)
        kit.publish(UPDATES, update("PICKEDUP"), key="r", headers=headers_for(UPDATES))
        kit.run_for(60)
        assert len(kit.published("mission-event")) == 2


async def test_a_429_is_waited_out(rig, mapbox):
    reset = int(time.time()) + 2
    limited = status(429, **{"X-Rate-Limit-Reset": str(reset)})
    mapbox.answer = lambda request: limited(request) if time.time() < reset - 0.5 else ROUTE
    await rig.handle(COMMANDS, command())
    assert len(mapbox.requests) <= 2
    assert rig.events == ["MissionStartedEvent"]


def test_calls_stay_within_the_rate_limit_even_when_each_command_needs_two(monkeypatch):
    calls = []

    async def no_routes(planner, mapbox, profile, path):
        calls.append(kit.now)
        await asyncio.sleep(0.1)

    monkeypatch.setenv("MAPBOX_TOKEN", TOKEN)
    monkeypatch.setenv("MAPBOX_URL", "http://127.0.0.1:9")
    monkeypatch.setenv(STRATEGY, "fail")
    monkeypatch.setattr(planner.Planner, "_routes", no_routes)
    with Kit(service(ServiceOptions(store="sqlite:///missions.db")).app, partitions=15) as kit:
        for number in range(200):
            kit.publish(COMMANDS, command(number, incidentLat=number), key=str(number), headers=headers_for(COMMANDS))
        kit.run_until_idle()
        assert len(kit.published("mission-event")) == 200
    assert len(calls) == 400
    assert min(later - first for first, later in zip(calls, calls[300:], strict=False)) >= 59.99


async def test_faults_2_and_3_what_can_never_succeed_is_set_aside_and_the_channel_goes_on(rig, mapbox):
    mapbox.answer = lambda request: status(int(request.path[30:33]))(request) if "/4" in request.path else ROUTE
    hopeless = [command(responderStartLong=422), command(responderStartLong=413), None, '"unclosed']
    hopeless += [command(incidentLat="NaN"), command(incidentLat="1e9999999"), command("\0"), command("i" * 1000)]
    await rig.send(COMMANDS, command(), ce_time="yesterday")
    await rig.send(COMMANDS, "{", **{"content-type": "application/cloudevents+json"})
    await rig.handle(COMMANDS, *hopeless, command())
    await rig.send(UPDATES, update("DROPPED"), ce_time="yesterday")
    await rig.handle(UPDATES, update("PICKEDUP"))

    assert [letter.failure.tries.failed for letter in rig.letters()] == [1] * 10
    assert len(rig.letters(UPDATES)) == 1
    assert rig.events == ["MissionStartedEvent", "MissionPickedUpEvent"]
    assert not any(TOKEN in repr(letter.failure) for letter in rig.letters())


@pytest.mark.parametrize("operation", ["get", "put"])
async def test_faults_5_and_6_an_update_outlasts_the_store_and_is_announced_only_once_stored(rig, operation):
    await rig.handle(COMMANDS, command())
    with pytest.MonkeyPatch.context() as patch:
        fail(patch, SqliteMissions, operation)
        await rig.send(UPDATES, update("PICKEDUP"))
        await eventually(lambda: tries(rig) > 6)
        assert rig.events == ["MissionStartedEvent"]
    await rig.idle()
    assert rig.events == ["MissionStartedEvent", "MissionPickedUpEvent"]
    assert len((await rig.missions())[0]["responderLocationHistory"]) == 1


async def test_fault_6_an_event_that_the_broker_refused_is_sent_by_the_next_process(make, mapbox, monkeypatch):
    async def through_a_restart(channel, value):
        first, second = make(broker="sqlite:///broker.db"), make(broker="sqlite:///broker.db")
        publish = first.app.publish
        fail(monkeypatch, first.app, "publish", PublishRefused)
        async with first.runtime:
            await publish(channel, value, headers=headers_for(channel))
            await eventually(lambda: tries(first) > 6)

        @second.app.consumer("mission-event")
        async def watch(mission: dict):
            seen.append((mission["status"], len(mission["responderLocationHistory"])))

        async with second.app.running("sqlite:///broker.db") as running:
            await running.until_idle()

    seen = []
    await through_a_restart(COMMANDS, command())
    await through_a_restart(UPDATES, update("PICKEDUP"))
    assert seen == [("CREATED", 0), ("UPDATED", 1)]
    assert len(mapbox.requests) == 1


async def test_a_command_whose_event_is_too_large_for_the_broker_is_set_aside(rig, monkeypatch):
    publish = rig.app.publish
    fail(monkeypatch, rig.app, "publish", TooLarge)
    await publish(COMMANDS, command(), headers=headers_for(COMMANDS))
    await rig.idle()
    assert [letter.failure.tries.failed for letter in rig.letters()] == [1]


async def test_an_event_that_is_sent_twice_has_one_id(rig):
    with pytest.MonkeyPatch.context() as patch:
        fail(patch, SqliteMissions, "drop_note")
        await rig.send(COMMANDS, command())
        await eventually(lambda: len(rig.events) > 1)
    await rig.idle()
    assert len({(event.headers["ce_id"], event.body) for event in rig.published()}) == 1


@pytest.mark.parametrize(
    ("strategy", "variables", "topic"),
    [
        ("ignore", {}, None),
        ("dead-letter-queue", {}, DEAD_LETTERS),
        ("Dead-Letter-Queue", {"MP_MESSAGING_INCOMING_MISSION_COMMAND_DEAD_LETTER_QUEUE_TOPIC": "failed"}, "failed"),
    ],
)
async def test_a_strategy_ends_a_failure_at_once(start, mapbox, strategy, variables, topic):
    rig = await start(**{STRATEGY: strategy}, **variables)
    mapbox.answer = lambda request: status(503)(request) if len(mapbox.requests) == 1 else ROUTE
    await rig.handle(COMMANDS, command("failing"), None, command())
    assert [event.key for event in rig.published()] == [b"i"]
    assert not (rig.letters() or rig.letters(kind="error"))
    if topic:
        assert len(rig.published(topic)) == 2
        assert TOKEN not in repr(rig.published(topic)[0].failure)


async def test_the_strategy_fail_stops_the_service_and_keeps_the_command(make, mapbox):
    mapbox.answer = status(503)
    rig = make(broker="sqlite:///broker.db", **{STRATEGY: "fail"})
    with pytest.raises(Stopped, match="503"):
        async with rig.runtime:
            await rig.handle(COMMANDS, command())
    mapbox.answer = lambda request: ROUTE
    rig = make(broker="sqlite:///broker.db")
    async with rig.runtime:
        await rig.idle()
        assert len(await rig.missions()) == 1


def pages_then_outage(*pages):
    async def listing(store):
        for page in pages:
            yield page
        raise Unavailable("down")

    return listing


async def test_a_list_that_the_store_cuts_short_is_never_completed(rig, monkeypatch, caplog):
    async def send(message):
        sent.append(message)

    monkeypatch.setattr(SqliteMissions, "pages", pages_then_outage([b"1", b"2"], [b"3"]))
    sent, request = [], {"type": "http", "method": "GET", "path": "/api/missions", "headers": [], "query_string": b""}
    await rig.service.web(request, asyncio.Event().wait, send)
    assert [(part["body"], part["more_body"]) for part in sent[1:]] == [(b"[1,2", True), (b",3", True)]
    assert "cut short" in caplog.text


async def test_fault_9_a_request_is_answered_when_the_store_fails_or_hangs(rig, monkeypatch):
    monkeypatch.setattr(SqliteMissions, "pages", pages_then_outage())
    fail(monkeypatch, SqliteMissions, "clear")
    monkeypatch.setattr(SqliteMissions, "active_document", lambda *_: asyncio.Event().wait())
    monkeypatch.setattr(api, "_TIMEOUT", 0.01)
    for method, path in ("GET", ""), ("POST", "/clear"), ("GET", "/responders/r"):
        assert (await rig.http.request(method, f"/api/missions{path}")).status_code == 503
