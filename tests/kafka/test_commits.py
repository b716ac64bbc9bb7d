"""What a restart delivers, on a real broker."""

import asyncio

import pytest
from confluent_kafka import Producer, TopicPartition

from redrive.brokers.records import Tries
from tests.kafka.rig import DEADLINE, PROTOCOLS, answer, until


def positions(deliveries):
    return [delivery.position for delivery in deliveries]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_restart_delivers_only_the_unfinished_with_their_tries(rig, protocol):
    broker = await rig.broker(PROTOCOLS[protocol])
    await rig.fill(broker, 100)
    tap = await rig.tap(broker)
    deliveries = await tap.take(90)
    deliveries[40].tries = Tries(3, (0, 2))
    tap.feed.annotate(deliveries[40])
    tap.feed.settle([delivery for delivery in deliveries if delivery.position not in (5, 40)])
    await tap.feed.flush()
    assert (await rig.commits())[rig.topic, 0].offset == 5
    assert await tap.feed.backlog() == 12
    await tap.feed.close()

    again = await (await rig.tap(broker)).drain()
    assert positions(again) == [5, 40, *range(90, 100)]
    assert again[1].tries == Tries(3, (0, 2))


@pytest.mark.parametrize("metadata", ["bgAAAAo=", "redrive:1:AAAA", "redrive:9:x"])
async def test_another_clients_metadata_skips_nothing(rig, metadata):
    broker = await rig.broker()
    await rig.fill(broker, 10)
    await rig.commit(4, metadata)
    assert positions(await (await rig.tap(broker)).drain()) == [4, 5, 6, 7, 8, 9]
    assert ("newer version" in rig.notes()) == metadata.startswith("redrive:9")


async def test_transaction_markers_and_aborted_records_do_not_stall_the_commit(rig):
    await rig.create(rig.topic)

    def transact():
        producer = Producer(rig.plain | {"transactional.id": rig.topic})
        producer.init_transactions(DEADLINE)
        for body in (b"kept", b"aborted", b"kept", b"aborted"):
            producer.begin_transaction()
            producer.produce(rig.topic, body)
            producer.flush(DEADLINE)
            (producer.commit_transaction if body == b"kept" else producer.abort_transaction)(DEADLINE)

    await asyncio.to_thread(transact)
    found = await (await rig.tap(await rig.broker())).drain()
    assert [(delivery.position, delivery.body) for delivery in found] == [(0, b"kept"), (4, b"kept")]
    assert (await rig.commits())[rig.topic, 0].offset == 8


async def delete_before(rig, offset):
    await answer(rig.admin.delete_records([TopicPartition(rig.topic, 0, offset)], request_timeout=DEADLINE))


async def test_messages_lost_to_retention_while_stopped_are_reported(rig):
    broker = await rig.broker()
    await rig.fill(broker, 10)
    await rig.commit(2, "")
    await delete_before(rig, 7)
    assert positions(await (await rig.tap(broker)).drain()) == [7, 8, 9]
    assert f"up to 5 messages of {rig.topic}[0]" in rig.notes()


async def test_messages_lost_to_retention_while_paused_are_reported(rig):
    broker = await rig.broker()
    tap = await rig.tap(broker, max_bytes=1)
    await until(lambda: len(tap.shards) == 2)
    [shard] = [shard for shard in tap.shards if not shard.retry]
    tap.feed.pause(shard)
    await rig.fill(broker, 10)
    await until(lambda: shard.cursor is None)
    await delete_before(rig, 7)
    tap.feed.resume(shard)
    assert positions(await tap.drain()) == [7, 8, 9]
    assert "offsets 0 to 6" in rig.notes()


async def test_a_new_group_may_start_at_the_end(rig):
    broker = await rig.broker({"auto.offset.reset": "latest"})
    await rig.fill(broker, 3)
    tap = await rig.tap(broker)
    await until(lambda: len(tap.shards) == 2)
    await rig.fill(broker, 1)
    assert positions(await tap.drain()) == [3]


async def run(rig, broker, *, take, settle=0, clean=False):
    """One life of a process. Returns the suspects among what it was given."""
    tap = await rig.tap(broker)
    deliveries = await tap.take(take)
    tap.feed.settle(deliveries[:settle])
    await tap.feed.close(clean=clean)
    return [delivery.position for delivery in deliveries if delivery.suspect]


async def test_two_unclean_ends_make_suspects_and_clean_ones_count_for_nothing(rig):
    broker = await rig.broker()
    await rig.fill(broker, 500)
    for clean in (True, True, False, True, False):
        assert await run(rig, broker, take=500, clean=clean) == []
    await rig.fill(broker, 1)
    assert await run(rig, broker, take=501) == list(range(500))


async def test_unclean_ends_with_progress_between_them_suspect_only_what_both_runs_had_reached(rig):
    broker = await rig.broker()
    await rig.fill(broker, 3000)
    assert await run(rig, broker, take=3000, settle=20) == []
    assert await run(rig, broker, take=2980, settle=20) == []
    assert await run(rig, broker, take=2960, settle=1100) == list(range(40, 20 + 1024))
    assert await run(rig, broker, take=1860) == []
