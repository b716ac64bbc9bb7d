"""The control log and the heartbeats on real brokers: where they cannot be made, and how they are bounded."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from redrive import ConfigError
from redrive.brokers.port import HEARTBEAT_RETENTION
from redrive.control.fleet import Fleet
from redrive.control.protocol import Request
from redrive.errors import PublishRefused
from tests.control.support import Shop, eventually, fleet_at, order, view
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401
from tests.scenarios.waiting import until


@pytest.fixture(params=["kafka", "rabbitmq"])
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


async def test_an_app_that_may_not_create_its_logs_runs_says_so_and_joins_once_they_exist(broker, caplog):  # noqa: F811
    app = broker.idle_app()
    await broker.fill(app, range(3))
    fleet = Fleet(app.name, app.consumers, broker.client)
    async with app.running(broker.url, topology="check") as runtime:
        await until(lambda: runtime.engines[0].begun == 3)
        await until(lambda: "obeys no pause" in caplog.text and "miss this process" in caplog.text)
        assert runtime.not_ready() == []
        with pytest.raises(ConfigError, match="topology TARGET apply"):
            await fleet.order(Request("pause"))
        for log in fleet.logs:
            await broker.client.store.ensure(log, create=True)

        async def obeys():
            return [answer.why_deaf for answer in (await fleet.look()).answers] == [None]

        await eventually(obeys)
        assert not (await fleet.order(Request("pause"))).failed
        assert runtime.engines[0].controls.paused


@pytest.mark.parametrize("harness", ["rabbitmq"], indirect=True)
async def test_on_rabbitmq_the_loss_of_the_heartbeats_connection_disturbs_no_consumer(broker):  # noqa: F811
    app = broker.idle_app()
    fleet = Fleet(app.name, app.consumers, broker.client)
    async with broker.running(app) as runtime:
        await eventually(lambda: listed(fleet))
        events = []
        runtime.listeners.append(events.append)
        connection = runtime.broker.transport._fleet.connection
        await (lost := connection.require()).close()
        await until(lambda: connection.current not in (None, lost))
        await fleet.order(Request("pause"))
        await until(lambda: runtime.engines[0].controls.paused)
        assert [event for event in events if getattr(event, "severity", "notice") != "notice"] == []


@pytest.mark.parametrize("harness", ["rabbitmq"], indirect=True)
async def test_with_state_a_pause_is_kept_in_that_database_and_not_on_the_broker(broker, postgres_database):  # noqa: F811
    app = broker.idle_app()
    async with app.running(broker.url, state=postgres_database) as runtime:
        fleet = Fleet(app.name, app.consumers, runtime.broker)
        await eventually(lambda: listed(fleet))
        await fleet.order(Request("pause", by="ann"))
    async with app.running(broker.url, state=postgres_database, topology="check") as runtime:
        assert runtime.engines[0].controls.paused == "Paused by ann"
    with pytest.raises(ConfigError, match="Check --broker and --state"):
        await Fleet(app.name, app.consumers, broker.client).order(Request("resume"))


async def listed(fleet):
    return (await fleet.look()).answers


async def test_messages_are_handled_while_heartbeats_fail(url, monkeypatch, caplog):
    def refuse(log, data):
        raise PublishRefused("no room")

    shop = Shop()
    runtime = shop.app.running(url)
    monkeypatch.setattr(runtime.broker.store, "append", refuse)
    async with runtime:
        await until(lambda: "no room" in caplog.text)
        await shop.send(b"1")
        await until(lambda: shop.handled)
        assert runtime.not_ready() == []


async def test_a_heartbeat_holds_no_body_or_key(url):
    shop = Shop()
    shop.errors = {b"secret body": ValueError("no")}
    async with shop.app.running(url) as runtime, fleet_at(url) as fleet:
        await shop.send(b"secret body", b"secret too", key="secret key")
        await until(runtime.held)
        await view(url, lambda found: found.held)
        assert "secret" not in repr(await fleet.look())


async def test_old_heartbeats_are_pruned_and_a_pause_outlives_every_retention(url, tmp_path):
    def query(statement):
        with closing(sqlite3.connect(tmp_path / "broker.db", timeout=60)) as database, database:
            return database.execute(statement).fetchall()

    async with Shop().app.running(url):
        await order(url, "pause")
    for route, age in (("heartbeats", HEARTBEAT_RETENTION + 1), ("control", 10**9)):
        await asyncio.to_thread(
            query, f"UPDATE redrive_messages SET published_at = published_at - {age} WHERE route = '{route}'"
        )
    ((last,),) = query("SELECT max(id) FROM redrive_messages WHERE route = 'heartbeats'")
    async with Shop().app.running(url):
        await until(lambda: not query(f"SELECT 1 FROM redrive_messages WHERE route = 'heartbeats' AND id <= {last}"))
    async with Shop().app.running(url) as runtime:
        assert runtime.engines[0].controls.paused == "Paused by ann"
