"""`redrive publish --delay`, and delays for a consumer that may create nothing."""

import asyncio
import subprocess
import sys
import time

import pytest

from redrive.testing.conformance.waiting import until
from tests.scenarios.conftest import HARNESSES

SHOP = """
from redrive import App

app = App({group!r})

@app.consumer({topic!r})
async def handle(number: int): ...
"""


@pytest.fixture(params=["kafka", "rabbitmq"])
async def harness(request, tmp_path, kafka_url, rabbitmq_url):
    async with (harness := HARNESSES[request.param](request, tmp_path)).opened():
        harness.delays = True
        yield harness


@pytest.mark.parametrize("has_ladder", [False, True])
async def test_a_delay_holds_when_the_topology_is_only_checked(harness, has_ladder, tmp_path):
    async def redrive(*arguments, lines=b""):
        command = [sys.executable, "-m", "redrive", *arguments, "--broker", harness.url]
        await asyncio.to_thread(subprocess.run, command, input=lines, cwd=tmp_path, check=True, timeout=60)

    app, ran_at, notes = harness.app(), [], []

    @app.consumer(harness.topic)
    async def handle(number: int):
        ran_at.append(time.time())

    (tmp_path / "shop.py").write_text(SHOP.format(group=harness.group, topic=harness.topic))
    await redrive("topology", "shop:app", "apply", *["--delays"] * has_ladder)
    async with app.running(harness.url, topology="check") as runtime:
        runtime.listeners.append(lambda event: notes.append(getattr(event, "text", "")))
        await app.publish(harness.topic, 1, delay=3600)
        sent_at = time.time()
        await redrive("publish", harness.topic, "--delay", "1.5", lines=b"2\n")
        await until(lambda: ran_at)
    assert ran_at[0] - sent_at >= 1.5
    assert any("apply --delays" in note for note in notes) != has_ladder
