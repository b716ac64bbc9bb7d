"""The virtual clock cannot wait for a real server, so the kit says so and does not spin."""

import asyncio
import threading
from contextlib import asynccontextmanager, suppress

import asyncpg
import httpx
import psycopg
import pytest

from redrive import App
from redrive.outbox import Outbox
from redrive.testing import Kit, NeverIdle


def app_that_awaits(call):
    app = App("app")

    @app.consumer("in")
    async def handler(number: int):
        await call()

    return app


def refusal_of(app):
    with Kit(app) as kit:
        kit.publish("in", 1)
        with pytest.raises(RuntimeError, match="tried to reach a real server") as raised:
            kit.run_until_idle()
        assert len(kit.tries) <= 1
    return str(raised.value)


@pytest.mark.parametrize("server", ["silent_port", "closed_port"])
def test_a_call_is_refused_even_if_the_handler_catches_the_error(server, request):
    port = request.getfixturevalue(server)

    async def call():
        with suppress(Exception):
            async with httpx.AsyncClient(trust_env=False) as client:
                await client.get(f"http://127.0.0.1:{port}/")

    assert f"127.0.0.1:{port}" in refusal_of(app_that_awaits(call))


def test_a_name_is_not_looked_up(monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [])
    assert "db.invalid:5432" in refusal_of(app_that_awaits(lambda: asyncio.open_connection("db.invalid", 5432)))


@pytest.mark.parametrize("connect", [asyncpg.connect, psycopg.AsyncConnection.connect], ids=["asyncpg", "psycopg"])
def test_postgresql_clients_are_refused(connect, postgres_url):
    refusal_of(app_that_awaits(lambda: connect(postgres_url)))


def test_a_lifespan_is_refused(postgres_url):
    app = App("app", lifespan=lambda: Outbox(postgres_url).relaying(app))
    app.consumer("in")(lambda: None)
    refusal_of(app)


def test_a_stand_in_on_the_kits_own_loop_is_reached():
    ports, answers = [], []

    def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    @asynccontextmanager
    async def lifespan():
        async with await asyncio.start_server(greet, "127.0.0.1") as server:
            ports.append(server.sockets[0].getsockname()[1])
            yield

    app = App("app", lifespan=lifespan)

    @app.consumer("in")
    async def handler(number: int):
        reader, writer = await asyncio.open_connection("127.0.0.1", ports[0])
        answers.append(await reader.read())
        writer.close()

    with Kit(app) as kit:
        kit.publish("in", 1)
        kit.run_until_idle()
    assert answers == [b"hello"]


def test_a_run_gives_up_on_threads_that_keep_blocking(monkeypatch):
    monkeypatch.setattr("redrive.testing.kit._LEAST_WAIT_FOR_HUNG_THREADS", 0)
    app, answered = App("app"), threading.Event()
    app.consumer("in")(lambda: answered.wait())
    with Kit(app, patience=0.1) as kit:
        kit.publish("in", 1)
        try:
            with pytest.raises(NeverIdle, match="threads keep blocking"):
                kit.run_until_idle()
        finally:
            answered.set()
