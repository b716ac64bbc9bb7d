"""A new group that starts at the end of its source."""

import asyncio
import uuid

from redrive import App
from redrive.brokers.kafka.consuming.group import ConsumerGroup
from tests.kafka.rig import until


async def test_it_gets_all_that_was_published_after_it_started_however_late_it_joins(kafka_url, monkeypatch):
    topic, seen, may_join = f"t{uuid.uuid4().hex}", [], asyncio.Event()
    look_up = ConsumerGroup.look_up

    async def late(self, *arguments):
        await may_join.wait()
        return await look_up(self, *arguments)

    monkeypatch.setattr(ConsumerGroup, "look_up", late)
    earlier, app = App("earlier"), App(topic, kafka={"auto.offset.reset": "latest", "redrive.partitions": 1})

    @app.consumer(topic)
    async def handler(text: str):
        seen.append(text)

    async with earlier.running(kafka_url, options={"redrive.partitions": 1}):
        await earlier.publish(topic, "before")
    async with app.running(kafka_url) as running:
        await app.publish(topic, "after")
        may_join.set()
        await until(lambda: running.engines[0].look_ahead.shards)
        await running.until_idle()
    assert seen == ["after"]
