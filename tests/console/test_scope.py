"""The server acts on what the page named, and refuses anything else."""

import sqlite3
from contextlib import closing

import pika
import pytest

from redrive import DeadLetter, Policy, Rule
from redrive.console.state import ConsoleState, JobRequest
from redrive.control.fleet import Fleet
from redrive.outbox import Outbox
from redrive.telemetry.health import Health
from tests.console.test_server import carry_out, client_of, listing
from tests.control.support import Shop, eventually
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401

AT_ONCE = Policy(Rule(Exception, DeadLetter()))


@pytest.fixture
def harness(request, tmp_path):
    return HARNESSES["rabbitmq"](request, tmp_path)


@pytest.mark.parametrize("verb", ["discard", "replay"])
async def test_a_job_is_refused_unless_it_takes_as_many_letters_as_were_confirmed(console, url, verb):
    shop = Shop(AT_ONCE)
    shop.errors = {b"1": ValueError(), b"2": ValueError(), b"3": KeyError()}
    async with shop.app.running(url) as runtime, client_of(await console(shop.app)) as client:
        await shop.send(*shop.errors)
        await runtime.until_idle()
        found = await listing(client)
        task, common = {"verb": verb, "scan": found["id"]}, found["causes"][0]["id"]
        for scope, status in [
            ({"cause": common}, 400),
            ({"cause": common, "count": 1}, 409),
            ({"count": 2}, 409),
            ({"letters": [["another", found["lines"][0]["id"]]], "count": 1}, 409),
        ]:
            assert (await client.post("/api/jobs", json=task | scope)).status_code == status
        assert (await client.get("/api/state")).json()["job"] is None
        job = await carry_out(client, **task, cause=common, count=2)
        assert job["done"] == 2
        assert (await client.post("/api/jobs/earlier/stop")).status_code == 409
        assert (await client.post(f"/api/jobs/{job['id']}/stop")).status_code == 204


async def test_an_order_that_names_nothing_is_not_taken_to_mean_everything(console, url):
    shop = Shop()
    async with shop.app.running(url) as runtime, client_of(await console(shop.app)) as client:
        for order in ({"action": "pause"}, {"action": "retry_now", "name": "orders.billing"}):
            assert (await client.post("/api/commands", json=order)).status_code == 400
        assert not runtime.engines[0].controls.paused


async def test_a_discard_spares_another_consumers_letter_with_the_same_id(console, broker):  # noqa: F811
    app = broker.app()
    for group in ("a", "b"):

        @app.consumer(broker.topic, group=group)
        async def handle(body: bytes): ...

    async with broker.running(app), client_of(await console(app, broker.url)) as client:
        with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            for consumer in app.consumers:
                channel.basic_publish("", f"{consumer.name}.error", b"same", mandatory=True)
        found = await listing(client)
        chosen, other = found["lines"]
        assert chosen["id"] == other["id"]
        await carry_out(client, verb="discard", scan=found["id"], letters=[[chosen["consumer"], chosen["id"]]], count=1)
        assert (await listing(client))["lines"] == [other]


async def test_two_outboxes_with_one_name_do_not_lose_an_event_each(console, url, tmp_path):
    shop, paths = Shop(sqlite={"max_message_bytes": 1000}), [tmp_path / "a.db", tmp_path / "b.db"]
    first, second = outboxes = [Outbox(f"sqlite:///{path}") for path in paths]
    async with shop.app.running(url), first.relaying(shop.app), second.relaying(shop.app):
        for outbox, path in zip(outboxes, paths, strict=True):
            with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
                outbox.add_sync(connection, path.stem, b"x" * 2000)
            await eventually(lambda outbox=outbox: outbox.events("set_aside"))
        async with client_of(await console(shop.app)) as client:

            async def both_listed():
                found = (await client.get("/api/state")).json()["events"]
                return len(found) == 2 and found

            events = {event["destination"]: event for event in await eventually(both_listed)}
            assert (sorted(events), events["a"]["id"]) == (["a", "b"], events["b"]["id"])
            order = {"action": "outbox_discard", "name": first.name, "id": events["a"]["id"]}
            assert (await client.post("/api/commands", json=order | {"created": 0})).json()["done"] == []
            assert (await client.post("/api/commands", json=order | {"created": events["a"]["created"]})).json()["done"]
        assert [len(await outbox.events("set_aside")) for outbox in outboxes] == [0, 1]


async def test_letters_can_be_ticked_for_a_consumer_that_was_found_after_the_console_began(url):
    shop = Shop(AT_ONCE)
    shop.errors = {b"1": ValueError()}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1")
        await runtime.until_idle()
        broker = shop.app.broker(url, None, Health(), declare=False)
        state = ConsoleState(fleet := Fleet("billing", [], broker), broker, [], {})
        async with state.open():
            # This is what happens when a pattern comes to match a topic.
            fleet.consumers = shop.app.consumers
            state.letters.include(shop.app.consumers)
            await state.monitor.need_broker()
            ticked = frozenset(await state.letters.identify())
            await state.begin(JobRequest("discard", 1, letters=ticked), "ann").task
            assert await state.letters.ids() == []
