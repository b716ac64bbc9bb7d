"""A deleted topic is made again only if its settings are ours."""

import asyncio

import pytest

from redrive.brokers.records import Record
from redrive.errors import Unroutable
from tests.kafka.rig import DEADLINE, until


def topics(rig):
    return rig.admin.list_topics(timeout=DEADLINE).topics


async def test_a_running_app_makes_its_retry_topic_again_but_not_its_source(rig):
    await rig.create(rig.topic, partitions=2)
    broker = await rig.broker({"redrive.partitions": 5})
    await rig.tap(broker)
    await rig.delete(rig.topic)
    rig.admin.delete_topics([rig.name("retry")])[rig.name("retry")].result(DEADLINE)
    await until(lambda: any(repr(rig.topic) in text for text in rig.health.not_ready()))
    # A repair makes sources first, so this proves that one has passed over the source.
    await until(lambda: rig.name("retry") in topics(rig))
    with pytest.raises(Unroutable, match="was deleted"):
        await broker.publish(rig.topic, Record(b""))
    assert rig.topic not in topics(rig)
    assert len(topics(rig)[rig.name("retry")].partitions) == 2


async def test_a_publisher_waits_for_the_owner_of_a_deleted_topic_to_make_it_again(rig):
    await rig.create(rig.topic)
    broker = await rig.broker({"topic.metadata.propagation.max.ms": 100})
    await rig.fill(broker, 1)
    await rig.delete(rig.topic)

    async def outcome():
        return (await asyncio.gather(rig.fill(broker, 1), return_exceptions=True))[0]

    async def refused():
        error = await outcome()
        assert error is not None
        return "was deleted" in str(error)

    async def published():
        return await outcome() is None

    await until(refused)
    await rig.create(rig.topic)
    await until(published)


async def test_a_new_process_says_that_it_made_a_deleted_source_again(rig):
    assert not (await (await rig.broker()).apply([rig.subscription()])).notes
    await rig.delete(rig.topic)
    [note] = (await (await rig.broker()).apply([rig.subscription()])).notes
    assert repr(rig.topic) in note and "deleted" in note
