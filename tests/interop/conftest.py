"""Real Spring programs, and the `redrive` command, beside a test."""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.kafka.rig import Rig, until
from tools.spring import QUICK_START, peer_command


class Spring:
    def __init__(self, process):
        self.process = process
        self.events = []
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            self.events.append(json.loads(line))

    async def until(self, condition):
        await until(lambda: self.reading.done() or condition())
        assert not self.reading.done(), "Spring ended early: see its captured standard error"

    async def stop(self):
        self.process.stdin.close()
        await self.reading
        assert await self.process.wait() == 0


@pytest.fixture
async def spring():
    started = []

    async def start(name, **settings):
        command = await asyncio.to_thread(peer_command, name, *QUICK_START, **settings)
        started.append(Spring(await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)))
        return started[-1]

    yield start
    for each in started:
        if each.process.returncode is None:
            each.process.kill()
        await each.process.wait()
        await each.reading


@pytest.fixture
async def rig(kafka_url):
    async with Rig(kafka_url) as rig:
        yield rig


@pytest.fixture
def redrive(tmp_path):
    """Writes an app with one consumer, and returns a function that runs a command on it and gives its JSON lines."""

    def with_consumer(broker, arguments):
        (tmp_path / "shop.py").write_text(f"""
import json
from redrive import App, Message
from redrive.rabbitmq import Queue
app = App("shop")
@app.consumer({arguments})
async def handle(body: str, message: Message):
    headers = {{name: value.decode() for name, value in message.headers}}
    print(json.dumps(dict(body=body, attempt=message.attempt, replayed=message.replayed, headers=headers)))
""")

        async def run(command):
            words = [sys.executable, "-m", "redrive", *command.split(), "--broker", broker]
            process = await asyncio.create_subprocess_exec(*words, cwd=tmp_path, stdout=PIPE)
            output, _ = await process.communicate()
            assert process.returncode == 0
            return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]

        return run

    return with_consumer
