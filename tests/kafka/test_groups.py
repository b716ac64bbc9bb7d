"""Membership, pausing and hand-overs, on a real broker."""

import asyncio
import time

import pytest

from redrive import App
from redrive.brokers.records import Record
from tests.kafka.rig import PROTOCOLS, failure, until

# The client takes a second more to notice that the limit has passed.
SHORT_POLL = {"max.poll.interval.ms": 3000}
OVER_THE_LIMIT = 4.5
ASSIGNORS = PROTOCOLS | {"eager": {"partition.assignment.strategy": "range"}}


def sources(tap):
    return [shard for shard in tap.shards if not shard.retry]


async def test_a_blocking_handler_and_a_full_look_ahead_cost_no_rebalance(rig):
    app, seen = App(rig.group), []

    @app.consumer(rig.topic, order="partition", max_messages=10, max_bytes=1000)
    async def handle(body: bytes):
        seen.append(int(body))
        if len(seen) == 1:
            time.sleep(OVER_THE_LIMIT)

    await rig.fill(await rig.broker(), 300)
    async with app.running(broker=rig.url, options=SHORT_POLL) as runtime:
        await until(lambda: len(runtime.engines[0].look_ahead.shards) == 2)
        shards = set(runtime.engines[0].look_ahead.shards)
        await runtime.until_idle()
        assert set(runtime.engines[0].look_ahead.shards) == shards
    assert seen == list(range(300))


async def test_a_hand_over_may_outlast_the_poll_limit(rig):
    broker = await rig.broker(SHORT_POLL | {"redrive.partitions": 2})
    await rig.fill(broker, 20)
    first = await rig.tap(broker)
    await until(lambda: len(first.shards) == 4)
    deliveries = await first.take(20)

    async def finish_slowly(_):
        await asyncio.sleep(OVER_THE_LIMIT)
        first.feed.settle(deliveries)

    first.on_revoked = finish_slowly
    second = await rig.tap(broker)
    await until(lambda: len(second.shards) == 2 and len(sources(second)) == 1)
    assert set(first.losses) == {False}
    assert await second.drain() == []


@pytest.mark.parametrize("assignor", ASSIGNORS)
async def test_a_hand_over_repeats_nothing_and_ignores_late_settlements(rig, assignor):
    broker = await rig.broker(ASSIGNORS[assignor] | {"redrive.partitions": 2})
    await rig.fill(broker, 40)
    first = await rig.tap(broker)
    await until(lambda: len(first.shards) == 4)
    deliveries = await first.take(40)
    first.feed.settle([delivery for delivery in deliveries if delivery.position % 2])
    for shard in first.shards:
        first.feed.pause(shard)

    second = await rig.tap(broker)
    await until(lambda: len(second.shards) == 2 and len(sources(second)) == 1)
    moved = sources(second)[0].partition
    left = [each for each in deliveries if each.shard.partition == moved and not each.position % 2]
    assert [each.position for each in await second.take(len(left))] == [each.position for each in left]
    await second.feed.close()

    # It comes back unpaused, and the deliveries of its earlier assignment can no longer settle anything.
    first.feed.settle(left)
    returned = []
    while len(returned) < len(left):
        returned += [each for each in await first.take(1) if each.shard.partition == moved]
    assert [(each.body, each.suspect) for each in returned] == [(each.body, False) for each in left]
    assert True not in first.losses


async def test_a_retry_keeps_its_due_time_through_a_hand_over(rig):
    broker = await rig.broker()
    await rig.fill(broker, 1)
    tap, due = await rig.tap(broker, delays=(60,)), int(time.time()) + 60
    [delivery] = await tap.take(1)
    await tap.feed.forward(delivery, "retry", failure(delay=60, due=due))
    tap.feed.settle([delivery])
    [waiting] = await tap.take(1)
    tap.feed.pause(waiting.shard)
    await tap.feed.close()
    [again] = await (await rig.tap(broker, delays=(60,))).take(1)
    assert (waiting.due, again.due) == (due, due)


async def test_pausing_at_every_turn_loses_and_repeats_nothing(rig):
    broker = await rig.broker({"redrive.partitions": 4})
    await asyncio.gather(*(broker.publish(rig.topic, Record(bytes(500), b"%d" % n)) for n in range(1000)))
    tap, seen, paused = await rig.tap(broker, max_bytes=100_000), {}, None
    while sum(map(len, seen.values())) < 1000:
        try:
            batch = await asyncio.wait_for(tap.feed.fetch(100, 2**20), 0.05 if paused else 60)
        except TimeoutError:
            batch = []
        for delivery in batch:
            assert delivery.shard is not paused
            seen.setdefault(delivery.shard, []).append(delivery.position)
        if paused:
            tap.feed.resume(paused)
        if paused := batch[0].shard if batch else None:
            tap.feed.pause(paused)
    assert [found == list(range(len(found))) for found in seen.values()] == [True] * 4


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_two_consumers_of_one_app_share_its_group(rig, protocol):
    broker, other = await rig.broker(PROTOCOLS[protocol] | {"group.instance.id": "one"}), f"{rig.topic}-other"
    await rig.fill(broker, 5)
    await rig.fill(broker, 7, other)
    taps = [await rig.tap(broker), await rig.tap(broker, source=other)]
    assert [len(await tap.drain()) for tap in taps] == [5, 7]


async def test_a_topic_that_is_made_again_is_read_from_its_start(rig):
    broker = await rig.broker()
    await rig.fill(broker, 5)
    tap = await rig.tap(broker)
    await tap.drain()
    await rig.delete(rig.topic)
    await until(lambda: True in tap.losses)
    await rig.create(rig.topic)

    async def published():
        return not any(await asyncio.gather(rig.fill(broker, 8), return_exceptions=True))

    await until(published)
    assert [delivery.position for delivery in await tap.drain()][:8] == list(range(8))
    await until(lambda: not rig.health.not_ready())
