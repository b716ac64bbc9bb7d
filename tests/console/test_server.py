import re
import signal
import time

import httpx
import pytest

from redrive import DeadLetter, Policy, Rule
from redrive.cli.connection import connected
from redrive.control import logs
from redrive.control.logs import AppLogs, Heartbeat, Totals
from redrive.deadletters import DeadLetters
from redrive.errors import BrokerUnreachable
from redrive.telemetry.health import Health
from tests.cli.conftest import shell  # noqa: F401
from tests.control.support import Shop, eventually, view
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401


@pytest.fixture(params=["kafka", "rabbitmq"])
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


def client_of(link, kind=httpx.AsyncClient):
    address, token = link.split("/#token=")
    return kind(base_url=address, headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=60)


async def listing(client):
    async def begun():
        return (await client.post("/api/scans", json={})).json().get("id")

    async def done():
        found = (await client.get(f"/api/scans/{id}")).json()
        return found["done"] and found

    id = await eventually(begun)
    return await eventually(done)


async def carry_out(client, **task):
    async def ended():
        job = (await client.get("/api/state")).json()["job"]
        return not job["running"] and job

    (await client.post("/api/jobs", json=task)).raise_for_status()
    return await eventually(ended)


async def test_only_the_consoles_own_page_with_the_token_is_obeyed(console, url):
    app = Shop().app
    async with app.running(url) as runtime, client_of(await console(app)) as client:
        await view(url)
        for headers, status in [
            ({"authorization": "Bearer wrong"}, 401),
            ({"host": "console.example"}, 403),
            ({"host": "localhost.example"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
            ({"sec-fetch-site": "cross-site"}, 403),
            ({"origin": str(client.base_url), "sec-fetch-site": "same-origin"}, 200),
        ]:
            pause = {"action": "pause", "name": "orders.billing"}
            assert (await client.post("/api/commands", json=pause, headers=headers)).status_code == status
            assert bool(runtime.engines[0].controls.paused) == (status == 200)
        del client.headers["authorization"]
        assert (await client.get("/api/state")).status_code == 401
        assert (await client.get("/", headers={"host": "console.example"})).status_code == 403
        assert "default-src 'none'" in (await client.get("/")).headers["content-security-policy"]


async def test_the_charts_open_with_the_last_hour(console, url):
    async def history():
        return (await client.get("/api/state")).json()["history"]

    app, began = Shop().app, time.time() - 1800
    log = AppLogs.of(app.name, app.consumers).heartbeats
    async with app.running(url) as runtime:
        packed = logs.pack(app.agent.report())
        await runtime.broker.store.ensure(log, create=True)
    async with connected(app.broker(url, None, Health())) as opened:
        for uptime in range(0, 30, 3):
            totals = {"orders.billing": Totals(7 * uptime, 0, 0, 5, "running")}
            beat = Heartbeat("earlier", began + uptime, uptime, totals, packed)
            await opened.store.append(log, logs.encode(beat))
    async with client_of(await console(app)) as client:
        past = [sample["points"] for sample in await eventually(history) if sample["at"] < began + 60]
    assert {"orders.billing": [7, 0, 0, 5, "running"]} in past


async def test_a_discard_spares_letters_that_arrived_after_the_listing(console, url):
    shop = Shop(Policy(Rule(Exception, DeadLetter())))
    shop.errors = {b"seen": ValueError(), b"later": ValueError()}
    async with shop.app.running(url) as runtime, client_of(await console(shop.app)) as client:
        await shop.send(b"seen")
        await runtime.until_idle()
        before = await listing(client)
        await shop.send(b"later")
        await runtime.until_idle()
        assert (await carry_out(client, verb="discard", scan=before["id"], count=1))["done"] == 1
        assert [line["body"] for line in (await listing(client))["lines"]] == ["later"]


async def test_a_listing_that_broke_off_allows_one_letter_to_be_discarded_and_not_all(console, url, monkeypatch):
    shop, browse = Shop(Policy(Rule(Exception, DeadLetter()))), DeadLetters.browse
    shop.errors = {b"1": ValueError(), b"2": ValueError()}

    async def breaking_off(*arguments):
        async for batch in browse(*arguments):
            yield batch
        raise BrokerUnreachable("gone")

    monkeypatch.setattr(DeadLetters, "browse", breaking_off)
    async with shop.app.running(url) as runtime, client_of(await console(shop.app)) as client:
        await shop.send(*shop.errors)
        await runtime.until_idle()
        found = await listing(client)
        task, (chosen, other) = {"verb": "discard", "scan": found["id"], "count": 2}, found["lines"]
        assert (found["fault"], (await client.post("/api/jobs", json=task)).status_code) == ("gone", 409)
        await carry_out(client, **task | {"count": 1}, letters=[[chosen["consumer"], chosen["id"]]])
        assert (await listing(client))["lines"] == [other]


async def test_a_cause_is_replayed_on_a_real_broker(console, broker):  # noqa: F811
    app, errors, handled = broker.app(), {1: KeyError(), 2: ValueError(), 3: KeyError()}, []

    @app.consumer(broker.topic, policy=Policy(Rule(Exception, DeadLetter())))
    async def bill(number: int):
        if number in errors:
            raise errors[number]
        handled.append(number)

    await broker.fill(app, errors)
    async with broker.running(app) as runtime, client_of(await console(app, broker.url)) as client:
        await broker.idle(runtime)
        errors.clear()
        found = await listing(client)
        job = await carry_out(client, verb="replay", scan=found["id"], cause=found["causes"][0]["id"], count=2)
        await broker.idle(runtime)
        assert (job["stage"], sorted(handled)) == ("done", [1, 3])
        (line,) = (await listing(client))["lines"]
        letter = await client.get("/api/letter", params={"id": line["id"], "consumer": line["consumer"]})
        assert letter.json()["body"]["shown"] == "2"


async def test_the_console_starts_without_its_broker_and_says_so(console):
    async def fault():
        return (await client.get("/api/state")).json()["broker_fault"]

    async with client_of(await console(Shop().app)) as client:
        assert "broker.db" in await eventually(fault)
        assert (await client.post("/api/scans", json={})).status_code == 503


def test_the_demo_keeps_a_shop_running_in_the_console(shell, monkeypatch):  # noqa: F811
    monkeypatch.delenv("REDRIVE_BROKER")
    with open("stdout", "wb") as stdout:
        demo = shell.start("demo", "--console", stdout=stdout)
    link = shell.wait_for(lambda: re.search(r"http://\S+", (shell.folder / "stdout").read_text()))[0]
    with client_of(link, httpx.Client) as client:
        shell.wait_for(
            lambda: any(it["points"]["orders.billing"][0] for it in client.get("/api/state").json()["history"])
        )
    demo.send_signal(signal.SIGINT)
    assert (demo.wait(60), shell.log()) == (0, "")
