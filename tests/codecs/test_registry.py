"""Logging in to the registry, and waiting for it without blocking the event loop."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing

import pytest

from redrive import App, BadMessage, ConfigError, DeadLetter, Message, Policy, Rule, Unavailable
from redrive.codecs import Avro, SchemaRegistry
from redrive.codecs.registry import lookups
from redrive.outbox import Outbox
from redrive.testing.conformance.waiting import until
from tests.codecs.test_avro import BARE, ORDER, VALUE, Struct, decode

FRAMED = b"\0\0\0\0\x01" + BARE


@pytest.fixture
def server(stand_in):
    stand_in.add("s", schema=json.dumps(ORDER))
    return stand_in


@pytest.fixture
def broker(tmp_path):
    return f"sqlite:///{tmp_path}/broker.db"


async def asked(server):
    while not server.requests:
        await asyncio.sleep(0.01)


def test_a_fixed_token_and_headers_are_sent(server):
    server.authorization = "Bearer a.b"
    registry = SchemaRegistry(server.url, token="a.b", headers={"target-sr-cluster": "lsrc-1"})
    assert decode(Avro(registry=registry), FRAMED) == VALUE
    assert server.requests[0]["target-sr-cluster"] == "lsrc-1"


def test_a_token_function_is_asked_again_and_its_faults_are_outages(server, monkeypatch, caplog):
    monkeypatch.setattr(lookups, "_ERROR_TTL", 0.01)
    server.authorization = "Bearer fresh"
    tokens = [BadMessage("secret"), "secret\r\nInjected: 1", None, "expired", "fresh"]

    def fetch():
        if isinstance(token := tokens.pop(0), Exception):
            raise token
        return token

    codec, value = Avro(registry=SchemaRegistry(server.url, token=fetch)), None
    while value is None:
        try:
            value = decode(codec, FRAMED)
        except Unavailable as outage:
            assert "secret" not in str(outage)
    assert (value, tokens, len(server.requests)) == (VALUE, [], 2)
    assert "token= raised BadMessage" in caplog.text


@pytest.mark.parametrize(("login", "token"), [("me:pw@", "a"), ("", "a\n"), ("", ""), ("", asked)])
def test_a_wrong_token_is_explained(login, token):
    with pytest.raises(ConfigError, match="token="):
        SchemaRegistry(f"http://{login}127.0.0.1", token=token)


@pytest.mark.parametrize("order", ["key", lambda order: order.id], ids=["key", "function"])
@pytest.mark.parametrize("plain", [False, True])
async def test_a_first_lookup_blocks_nothing_costs_no_try_and_is_no_outage(server, broker, order, plain, caplog):
    server.awake.clear()
    app, handled, codec = App("shop"), [], Avro(registry=server.url)
    read, decodings = codec.decoder(Struct), []
    codec.decoder = lambda kind: lambda *body: decodings.append(1) or read(*body)

    def handle(order: Struct, message: Message):
        handled.append((order.id, order.pence, message.attempt))

    async def handle_async(order: Struct, message: Message):
        handle(order, message)

    policy = Policy(Rule((Unavailable, Exception), DeadLetter()))
    app.consumer("orders", codec=codec, order=order, policy=policy)(handle if plain else handle_async)
    sent = [(f"{key:03}", pence, 1) for pence in range(2) for key in range(120)]
    bodies = [(key, FRAMED[:5] + Avro(ORDER).encode(Struct(key, pence))[0]) for key, pence, _ in sent]
    async with app.running(broker=broker) as running:
        await asyncio.gather(*(app.publish("orders", body, key=key) for key, body in bodies))
        while len(decodings) < (240 if order == "key" else 3):
            await asyncio.sleep(0.01)
        assert (handled, running.not_ready()) == ([], [])
        server.awake.set()
        await running.until_idle()
    assert sorted(handled, key=lambda it: it[0]) == sorted(sent)
    assert "registry" not in caplog.text


async def test_publishes_wait_for_a_first_lookup_in_order_and_the_handler_runs_once(server, broker):
    server.awake.clear()
    app, runs, received, codec = App("shop"), [], [], Avro(ORDER, registry=server.url, subject="s")

    @app.consumer("orders")
    async def forward(body: bytes):
        runs.append(body)
        value = dict(VALUE)
        first = app.publish("out", value, key="k", codec=codec)
        value["pence"] = 1
        await asyncio.gather(app.publish("out", b"plain", key="k"), first)

    @app.consumer("out")
    async def receive(body: bytes):
        received.append(body)

    async with app.running(broker=broker) as running:
        await app.publish("orders", b"go")
        await asked(server)
        server.awake.set()
        await running.until_idle()
    assert (runs, received) == ([b"go"], [FRAMED, b"plain"])


async def test_a_publish_that_waits_for_a_lookup_holds_its_message_back_though_nobody_awaits_it(server, broker):
    server.authorization, app = "Bearer other", App("shop")
    codec = Avro(ORDER, registry=server.url, subject="s")
    server.awake.clear()

    @app.consumer("orders")
    async def forward(body: bytes):
        app.publish("out", VALUE, codec=codec).close()
        server.awake.set()

    async with app.running(broker=broker) as running:
        await app.publish("orders", b"go")
        await until(running.held)
        assert "401" in str(running.held()[0])


async def test_a_publish_that_meets_an_outage_raises_and_holds_up_no_other(server, broker):
    server.authorization, app = "Bearer other", App("shop")
    server.awake.clear()
    async with app.running(broker=broker):
        failing = app.publish("out", VALUE, codec=Avro(ORDER, registry=server.url, subject="s"))
        server.awake.set()
        await app.publish("out", b"plain")
        with pytest.raises(Unavailable, match="401"):
            await failing


async def test_an_outbox_waits_for_a_first_lookup(server, broker, tmp_path):
    app, received = App("shop"), asyncio.Queue()

    @app.consumer("orders")
    async def receive(body: bytes):
        received.put_nowait(body)

    async with app.running(broker=broker), Outbox(f"sqlite:///{tmp_path}/shop.db").relaying(app) as outbox:
        server.awake.clear()
        threading.Timer(0.1, server.awake.set).start()
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            outbox.add_sync(connection, "orders", VALUE, codec=Avro(ORDER, registry=server.url, subject="s"))
        assert await received.get() == FRAMED


def test_running_out_of_threads_is_an_outage(server, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(Unavailable, match="new thread"):
        decode(Avro(registry=server.url), FRAMED)


def test_the_kit_waits_for_a_registry_in_no_virtual_time(server, redrive_kit):
    app, handled = App("shop"), []

    @app.consumer("orders", codec=Avro(registry=server.url))
    def handle(order: dict):
        handled.append(order)

    kit = redrive_kit(app)
    kit.publish("orders", VALUE, codec=Avro(ORDER, registry=server.url, subject="s"))
    kit.run_for(0.001)
    assert handled == [VALUE]
