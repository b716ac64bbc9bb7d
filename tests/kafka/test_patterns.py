"""A pattern as a source: topics that appear, are deleted and come back, and the operator's tools."""

import asyncio
import json
import re
import sys

import httpx

from redrive import App, BadMessage, Message
from redrive.patterns.matching import resolve
from tests.kafka.rig import DEADLINE, until

QUICK = {"redrive.partitions": 1, "heartbeat.interval.ms": 200}
SHOP = """
import re
from redrive import App, BadMessage
app = App({group!r}, kafka={options!r})

@app.consumer(re.compile({pattern!r}))
def handle(body: str): ...
"""


def recording(rig, **options):
    app, seen, refused = App(rig.group, kafka=QUICK | options), [], {"bad"}

    @app.consumer(re.compile(f"{rig.topic}.*"))
    async def record(body: str, message: Message):
        if body in refused:
            raise BadMessage("bad")
        seen.append((message.source.removeprefix(rig.topic), body))

    return app, seen, refused


async def fill(rig, suffix, *bodies):
    await rig.create(rig.topic + suffix)
    for body in bodies:
        await rig.produce(rig.topic + suffix, body.encode(), key=b"a")


async def start_command(rig, folder, *arguments):
    (folder / "shop.py").write_text(SHOP.format(group=rig.group, options=QUICK, pattern=f"{rig.topic}.*"))
    command = [sys.executable, "-u", "-m", "redrive", *arguments, "--broker", rig.url]
    return await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=asyncio.subprocess.PIPE)


async def redrive(rig, folder, *arguments):
    process = await start_command(rig, folder, *arguments)
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


async def test_a_new_topic_is_read_from_its_start_and_the_tools_find_it(rig, tmp_path):
    app, seen, refused = recording(rig, **{"auto.offset.reset": "latest"})
    name = f"{rig.topic}.eu.{rig.group}"
    async with app.running(rig.url) as runtime:
        console = await start_command(rig, tmp_path, "console", "shop:app")
        rig.push_async_callback(console.wait)
        rig.callback(console.terminate)
        await fill(rig, ".eu", "1", "bad", "2")
        await until(lambda: seen)
        await runtime.until_idle()
        assert (seen, [engine.consumer.name for engine in runtime.engines]) == ([(".eu", "1")], [name])

        letters, status, checked, printed, explained = await asyncio.gather(
            redrive(rig, tmp_path, "dlq", "list", "shop:app", "--json"),
            redrive(rig, tmp_path, "status", "shop:app", "--json"),
            redrive(rig, tmp_path, "topology", "shop:app", "check"),
            redrive(rig, tmp_path, "topology", "shop:app", "print", "--json"),
            redrive(rig, tmp_path, "explain", "shop:app"),
        )
        assert (json.loads(letters)["consumer"], json.loads(letters)["parked"]) == (name, 1)
        assert name in status
        assert "is in place" in checked
        assert f"TOPIC.{rig.group}.error" in printed
        assert "Each topic that matches" in explained

        address, token = (await console.stdout.readuntil(b"\n\nWhoever")).split()[-2].decode().split("#token=")
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=DEADLINE) as browser:

            async def is_shown():
                return [each["name"] for each in (await browser.get(f"{address}api/state")).json()["consumers"]]

            await until(is_shown)
            assert await is_shown() == [name]

            async def is_described():
                return (await browser.get(f"{address}api/app")).json()["consumers"]

            await until(is_described)

        refused.clear()
        await redrive(rig, tmp_path, "dlq", "replay", "shop:app", "--all", "--yes")
        await until(lambda: len(seen) == 3)
    assert seen == [(".eu", "1"), (".eu", "bad"), (".eu", "2")]


async def test_a_deleted_topic_ends_its_consumer_and_keeps_its_letters_and_may_come_back(rig, tmp_path):
    app, seen, refused = recording(rig)
    await fill(rig, "", "bad", "parked")
    async with app.running(rig.url) as runtime:
        await runtime.until_idle()
        await rig.delete(rig.topic)
        await until(lambda: not runtime.engines)
        assert (runtime.not_ready(), runtime.problems()) == ([], [])

        refused.clear()
        await redrive(rig, tmp_path, "dlq", "replay", "shop:app", "--all", "--yes")
        await runtime.until_idle()
        assert seen == [("", "bad")]
        assert rig.topic not in await runtime.broker.transport.list_topics()

        await fill(rig, "", "new")
        await until(lambda: len(seen) == 3)
    assert seen == [("", "bad"), ("", "parked"), ("", "new")]


async def test_a_topic_that_cannot_be_consumed_is_reported_and_another_groups_retries_are_left_alone(rig):
    app, _, _ = recording(rig)
    await fill(rig, too_long := "x" * 230)
    # These could be a deleted topic's retries in our group, but belong to the group eu.GROUP.
    await fill(rig, ".all")
    await fill(rig, f".all.eu.{rig.group}.retry", "theirs")
    async with app.running(rig.url) as runtime:
        assert [engine.consumer.subscription.name for engine in runtime.engines] == [f"{rig.topic}.all"]
        assert len(await resolve(app.consumers, runtime.broker)) == 2
        assert any(f"{too_long}' matches a pattern, but is not being consumed" in it for it in runtime.problems())
