"""The parked topic, and the lots that are its partitions, on a real broker."""

import asyncio

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, OffsetSpec

from redrive import App, BadMessage, DeadLetter, Message, Policy, Rule
from tests.kafka.rig import DEADLINE, answer, until


async def end_of_lot(rig):
    [end] = await answer(rig.admin.list_offsets({TopicPartition(rig.name("parked"), 0): OffsetSpec.latest()}))
    return end.offset


async def first_lot(rig, broker):
    """Returns once the lot's fence is written."""
    await broker.apply([rig.subscription()])
    before = await end_of_lot(rig)
    tap = await rig.tap(broker)

    async def fenced():
        end = await end_of_lot(rig)
        return end > before and (await rig.read(rig.name("parked"), end))[-1].key() == b"fence"

    await until(fenced)
    return tap, tap.lots[0]


async def grow(rig, topic, count):
    await answer(rig.admin.create_partitions([NewPartitions(topic, count)]))
    await until(lambda: len(rig.admin.list_topics(timeout=DEADLINE).topics[topic].partitions) == count)


async def test_the_next_owner_finds_what_was_put_and_not_deleted(rig):
    broker = await rig.broker()
    tap, lot = await first_lot(rig, broker)
    records = {b"%d" % number: b"%d" % number * (number % 7 * 300) for number in range(3000)}
    await asyncio.gather(*(lot.put(key, value) for key, value in records.items()))
    await lot.delete([b"1", b"7", b"never put"])
    del records[b"1"], records[b"7"]
    scattered = [b"2999", b"0", b"1500", b"8"]
    assert await lot.get(scattered) == [records[key] for key in scattered]
    await tap.feed.close()

    _, lot = await first_lot(rig, broker)
    assert sorted(lot.keys()) == sorted(records)
    assert await lot.get(list(records)) == list(records.values())
    [seen] = [lot async for lot in broker.transport.read_lots(rig.subscription(), [b"8"])]
    assert seen == dict.fromkeys(records, b"") | {b"8": records[b"8"]}


async def test_a_record_that_is_gone_from_its_offset_counts_as_deleted_only_if_it_has_no_later_copy(rig):
    _, lot = await first_lot(rig, await rig.broker())
    await asyncio.gather(lot.put(b"copied", b"1"), lot.put(b"finished", b"2"))
    # An earlier owner writes late. Cutting off the log's start then stands in for compaction.
    await rig.produce(rig.name("parked"), b"1", key=b"copied")
    await rig.produce(rig.name("parked"), None, key=b"finished")
    policy = ConfigEntry("cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", rig.name("parked"), incremental_configs=[policy])
    await answer(rig.admin.incremental_alter_configs([topic]))

    async def cut():
        asked = rig.admin.delete_records([TopicPartition(rig.name("parked"), 0, 3)])
        return not await asyncio.to_thread(next(iter(asked.values())).exception)

    await until(cut)
    assert await lot.get([b"copied", b"finished"]) == [b"1", None]
    assert "no longer in" in rig.notes()


async def test_a_chunk_that_a_former_owner_writes_late_is_never_run(rig):
    broker = await rig.broker()
    tap, former = await first_lot(rig, broker)
    await former.put(b"in time", b"1")
    await tap.feed.close()
    tap, lot = await first_lot(rig, broker)
    await former.put(b"too late", b"2")
    await lot.put(b"new", b"3")
    await rig.produce(rig.name("parked"), b"4", key=b"mirrored", headers={"redrive-epoch": b"another-topic 1"})
    [seen] = [lot async for lot in broker.transport.read_lots(rig.subscription(), [])]
    assert sorted(seen) == [b"in time", b"mirrored", b"new"]
    await tap.feed.close()

    _, lot = await first_lot(rig, broker)
    assert sorted(lot.keys()) == [b"in time", b"mirrored", b"new"]
    *_, tombstone, fence = await rig.read(rig.name("parked"), 8)
    assert (tombstone.key(), tombstone.value(), fence.key()) == (b"too late", None, b"fence")


async def test_the_parked_topic_follows_its_source_as_it_grows(rig):
    await rig.create(rig.topic, 2, {"max.message.bytes": "1000"})
    broker = await rig.broker()
    await broker.apply([rig.subscription()])
    await grow(rig, rig.topic, 3)
    [fault] = (await broker.check([rig.subscription()])).faults
    assert "has 2 of the 3 partitions" in fault
    tap = await rig.tap(broker)
    await until(lambda: len(tap.lots) == 3)
    await tap.lots[2].put(b"chunk", bytes(540_000))
    await grow(rig, rig.topic, 4)
    await until(lambda: len(tap.lots) == 4)
    await tap.lots[3].put(b"new", b"")
    assert {record.key() for record in await rig.read(rig.name("parked"), 2, partition=3)} == {b"fence", b"new"}


async def test_a_partition_with_no_lot_waits_for_one_and_holds_up_no_other(rig):
    await (await rig.broker()).apply([rig.subscription()])
    tap = await rig.tap(await rig.broker(declare=False))
    await grow(rig, rig.topic, 2)
    for partition in (1, 0):
        await rig.produce(rig.topic, partition=partition)
    await until(lambda: any("has 1 of the 2 partitions" in text for text in rig.health.not_ready()))
    assert [each.shard.partition for each in await tap.take(1)] == [0]
    await grow(rig, rig.name("parked"), 2)
    await until(lambda: 1 in tap.lots)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({}, "is not compacted"),
        ({"cleanup.policy": "compact,delete"}, "deletes old records"),
        ({"cleanup.policy": "compact", "delete.retention.ms": "1000"}, "drops tombstones"),
    ],
)
@pytest.mark.parametrize("park_for", [None, 0])
async def test_check_names_a_parked_topic_that_is_unsafe(rig, config, complaint, park_for):
    await rig.create(rig.name("parked"), config=config)
    [fault] = (await (await rig.broker()).apply([rig.subscription(park_for=park_for)])).faults
    assert complaint in fault


@pytest.mark.parametrize("key", [b"k", b"k" * 65], ids=["short key", "hashed key"])
async def test_a_parked_message_that_fails_has_its_first_place_and_time(rig, key):
    broker = await rig.broker()
    await rig.create(rig.topic)
    await rig.produce(rig.topic, b"1", key=key)
    app, ids = App(rig.group), []

    @app.consumer(rig.topic, policy=Policy(Rule(Exception, DeadLetter())))
    async def handle(number: int, message: Message):
        ids.append(message.id)
        raise ValueError("no")

    box = broker.letter_box(subscription := app.consumers[0].subscription)

    async def letters():
        return [letter async for batch in broker.dead_letters(subscription) for letter in batch]

    async with app.running(rig.url) as runtime:
        await asyncio.wait_for(runtime.until_idle(), DEADLINE)
        await rig.produce(rig.topic, b"2", key=key, timestamp=1_700_000_002_000)
        await asyncio.wait_for(runtime.until_idle(), DEADLINE)
    assert (await box.parking()).parked == 1
    await box.free_keys(await letters())
    async with app.running(rig.url) as runtime:
        await asyncio.wait_for(runtime.until_idle(), DEADLINE)
    second = (await letters())[1]
    assert ids == [f"{rig.topic}:0:0", f"{rig.topic}:0:1"]
    assert (second.message_id, second.origin.published_at) == (ids[1], 1_700_000_002)


async def test_with_no_order_what_was_parked_runs_and_no_parked_topic_is_made(rig):
    await rig.create(rig.topic)
    handled = []

    async def run(group, order, *numbers):
        app = App(group)

        @app.consumer(rig.topic, order=order)
        async def handle(number: int):
            if not number:
                raise BadMessage("no")
            handled.append(number)

        for number in numbers:
            await rig.produce(rig.topic, b"%d" % number, key=b"k")
        async with app.running(rig.url) as runtime:
            await asyncio.wait_for(runtime.until_idle(), DEADLINE)
        return app.consumers[0].subscription

    broker = await rig.broker()
    unordered = await run(rig.group, None)
    assert [lot async for lot in broker.transport.read_lots(unordered)] == []
    await run(rig.group, "key", 0, 1, 2)
    assert handled == []
    await run(rig.group, None, 3)
    assert sorted(handled) == [1, 2, 3]
    assert not any([lot async for lot in broker.transport.read_lots(unordered)])
