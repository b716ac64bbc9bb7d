"""The kit inside a test that has an event loop of its own."""

import asyncio
import sqlite3
from contextlib import closing

import httpx
import pytest
from fastapi import FastAPI

from redrive import App
from redrive.testing import Kit


@pytest.fixture
def app():
    app = App("app")

    @app.consumer("in")
    async def slowly(number: int):
        await asyncio.sleep(200)
        await app.publish("out", number)

    return app


async def test_the_kit_runs_and_leaves_the_tests_loop_as_it_was(app, redrive_kit):
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    kit = redrive_kit(app)
    kit.publish("in", 1)
    kit.run_until_idle()
    assert [message.json() for message in kit.published("out")] == [1]
    assert kit.now >= 200
    assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)
    assert await asyncio.create_task(asyncio.sleep(0, "still running")) == "still running"


async def test_a_route_that_the_test_awaits_publishes_to_the_kit(app):
    api = FastAPI()

    @api.post("/async")
    async def awaiting():
        await app.publish("in", 1, key="k")

    @api.post("/plain")
    def blocking():
        app.publish_sync("in", 2, key="k")

    with Kit(app) as kit:
        kit.run_for(1)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://localhost") as client:
            await client.post("/async")
            await client.post("/plain")
        kit.run_until_idle()
        assert [message.json() for message in kit.published("out")] == [1, 2]


async def test_a_handler_can_use_what_is_bound_to_the_tests_thread():
    app = App("app")

    @app.consumer("in")
    async def store(number: int):
        database.execute(f"PRAGMA user_version = {number}")

    with closing(sqlite3.connect(":memory:")) as database, Kit(app) as kit:
        kit.publish("in", 7)
        kit.run_until_idle()
        assert database.execute("PRAGMA user_version").fetchone() == (7,)


def test_a_run_inside_a_run_is_refused(app):
    with Kit(app) as kit, pytest.raises(RuntimeError, match="cannot run a kit"):
        kit.after(1, kit.run_until_idle)
        kit.run_for(2)
