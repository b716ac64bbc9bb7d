"""Partitions that are added, offsets that expire, and topics that are deleted or mirrored."""

import asyncio
import zlib
from base64 import b64decode, b64encode

import msgspec
import pytest
from confluent_kafka.admin import NewPartitions

from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.records import Record
from tests.kafka.rig import DEADLINE, Rig, answer, until
from tools.servers import Kafka

LATEST = {"auto.offset.reset": "latest"}


def bodies(found):
    return [each.body for each in found]


async def grow(rig, partitions):
    await answer(rig.admin.create_partitions([NewPartitions(rig.topic, partitions)]))
    await until(lambda: len(rig.admin.list_topics(rig.topic, DEADLINE).topics[rig.topic].partitions) == partitions)


async def run_once(rig, options=None):
    """One life of a process. Returns the bodies that it was given."""
    tap = await rig.tap(await rig.broker(options))
    found = await tap.drain()
    await until(lambda: any(not shard.retry for shard in tap.shards))
    await tap.feed.close()
    return bodies(found)


def as_first_released(metadata):
    """The metadata without the fields that the first release did not write."""
    fields = msgspec.msgpack.decode(zlib.decompress(b64decode(metadata.rstrip("\0").removeprefix("redrive:1:"))))
    return "redrive:1:" + b64encode(zlib.compress(msgspec.msgpack.encode(fields[:5]))).decode()


@pytest.mark.parametrize("rewrite", [str, as_first_released])
async def test_a_group_that_began_at_the_end_reads_a_partition_added_while_it_was_stopped(rig, rewrite):
    await rig.fill(await rig.broker(), 3)
    assert await run_once(rig, LATEST) == []
    await rig.until_group_is_empty()
    await rig.commit(3, rewrite((await rig.commits())[rig.topic, 0].metadata))
    await grow(rig, 2)
    for _ in range(5):
        await rig.produce(rig.topic, b"new", partition=1)
    assert await run_once(rig, LATEST) == [b"new"] * 5
    assert f"{rig.topic}[1] from the start, as added since it began. Adding partitions moves keys" in rig.notes()


async def test_a_process_that_joins_a_new_group_late_takes_no_partition_for_an_added_one(rig):
    await rig.create(rig.topic, 2)
    await rig.produce(rig.topic, b"old", partition=1)
    await rig.commit(0, checkpoint.write(checkpoint.Checkpoint(0, 0, original_partitions=2))[0])
    assert await run_once(rig, LATEST) == []
    assert "added" not in rig.notes()


async def test_a_partition_added_while_it_runs_is_read_with_a_warning(rig):
    tap = await rig.tap(await rig.broker(LATEST))
    await until(lambda: len(tap.shards) == 2)
    await grow(rig, 2)
    await rig.produce(rig.topic, b"new", partition=1)
    assert bodies(await tap.take(1)) == [b"new"]
    assert "Adding partitions moves keys" in rig.notes()


@pytest.mark.parametrize(
    ("options", "handled", "outcome"), [({}, 5, "handles up to 5 messages"), (LATEST, 0, "skips up to 5 messages")]
)
async def test_offsets_that_are_gone_get_a_warning_and_a_first_run_gets_none(rig, options, handled, outcome):
    broker = await rig.broker()
    await rig.fill(broker, 3)
    await run_once(rig, options)
    assert rig.notes() == ""
    await rig.fill(broker, 2)
    await rig.until_group_is_empty()
    # The broker does the same to a group whose offsets have expired.
    await answer(rig.admin.delete_consumer_groups([rig.group]))
    assert len(await run_once(rig, options)) == handled
    assert "offsets.retention.minutes" in rig.notes() and outcome in rig.notes()


async def test_a_source_that_is_deleted_gets_a_warning(rig):
    await rig.create(rig.topic)
    tap = await rig.tap(await rig.broker())
    await until(lambda: len(tap.shards) == 2)
    await rig.delete(rig.topic)
    await until(lambda: f"{rig.topic!r} was deleted or replaced" in rig.notes())


async def fill(rig, topic, texts):
    for text in texts:
        await rig.produce(topic, text.encode())


@pytest.mark.parametrize("rewrite", [str, as_first_released])
async def test_a_commit_that_outlives_its_topic_skips_nothing_of_the_next(rig, rewrite):
    await rig.create(rig.topic)
    await fill(rig, rig.topic, "ab")
    await run_once(rig)
    stale = (await rig.commits())[rig.topic, 0]
    await rig.delete(rig.topic)
    await rig.create(rig.topic)
    await fill(rig, rig.topic, "abc")
    await rig.until_group_is_empty()
    await rig.commit(stale.offset, rewrite(stale.metadata))
    assert await run_once(rig) == [b"a", b"b", b"c"]


async def letters(rig, broker):
    return bodies([letter async for batch in broker.dead_letters(rig.subscription()) for letter in batch])


async def remove_two_of_three_letters(rig, broker):
    await broker.apply([rig.subscription()])
    for body in (b"a", b"b", b"c"):
        await broker.publish(rig.name("error"), Record(body, b"key", [("trace", b"1"), ("empty", None)]))
    box = broker.letter_box(rig.subscription())
    async for batch in box.scan(changing=True):
        if chosen := [sealed for sealed in batch if box.read(sealed).body != b"b"]:
            await box.remove(chosen)
    assert await letters(rig, broker) == [b"b"]


async def test_letters_like_those_removed_from_a_deleted_topic_are_not_hidden(rig):
    await remove_two_of_three_letters(rig, await rig.broker())
    await rig.delete(rig.name("error"))
    await remove_two_of_three_letters(rig, await rig.broker())
    await rig.delete(rig.name("error"))
    await rig.create(rig.name("error"))
    await rig.produce(rig.name("error"), b"a", key=b"key", headers=[("trace", b"1"), ("empty", None)])
    assert await letters(rig, await rig.broker()) == [b"a"]


async def mirror(source, target, topic):
    """Copies a topic as MirrorMaker does, with its timestamps."""
    await target.create(topic)
    end = (await (await source.broker()).transport._cluster.ends([(topic, 0)]))[topic, 0]
    for record in await source.read(topic, end):
        fields = {"key": record.key(), "headers": record.headers() or [], "timestamp": record.timestamp()[1]}
        await target.produce(topic, record.value(), **fields)


async def test_a_failover_to_a_mirror_repeats_no_committed_message_and_no_removed_letter(rig):
    broker = await rig.broker()
    await rig.fill(broker, 6)
    tap = await rig.tap(broker)
    tap.feed.settle([delivery for delivery in await tap.take(6) if delivery.position != 4])
    await tap.feed.close()
    await remove_two_of_three_letters(rig, broker)
    commit = (await rig.commits())[rig.topic, 0]

    server = Kafka()
    await asyncio.to_thread(server.__enter__)
    rig.callback(server.__exit__)
    async with Rig(server.url) as standby:
        standby.topic, standby.group = rig.topic, rig.group
        for topic in (rig.topic, rig.name("error"), rig.subscription().audit):
            await mirror(rig, standby, topic)
        await standby.commits()  # It waits for the new cluster's coordinator.
        await standby.commit(commit.offset, commit.metadata)
        broker = await standby.broker()
        assert (await broker.lag(standby.subscription())).count == 2
        assert await run_once(standby) == [b"4", b"5"]
        assert "copied from another cluster" in standby.notes()
        assert await letters(standby, broker) == [b"b"]
