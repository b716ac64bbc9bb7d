import asyncio
import os
from dataclasses import replace

import pytest

from redrive import PublishError
from redrive.brokers.records import Tries
from tests.sqlite.support import ORDERS, failure, numbers, publish, until


def spread(number):
    return b"key %d" % (number % 200)


@pytest.mark.parametrize(("order", "key"), [("key", spread), ("key", None), ("none", b"one key")])
async def test_a_late_member_gets_half_of_what_the_first_had_fetched(file, order, key):
    await publish(await file.open(), range(200), key=key)
    first = await file.join(replace(ORDERS, order=order))
    await until(lambda: len(first.received) == 200)
    second = await file.join(replace(ORDERS, order=order))
    await until(lambda: second.received and len(first.received) + len(second.received) == 200)
    assert 75 <= len(second.received) <= 125
    assert sorted(numbers(first.received + second.received)) == list(range(200))


async def test_nothing_is_handed_over_until_its_work_has_stopped(file):
    await publish(await file.open(), range(200), key=spread)
    first = await file.join()
    held = await first.take(200)
    first.may_hand_over.clear()
    second = await file.join()
    await until(lambda: first.revoking)
    await asyncio.sleep(0.2)
    assert not second.shards

    first.feed.settle(held)
    first.may_hand_over.set()
    await until(lambda: second.shards)
    assert (await second.feed.backlog(), second.received) == (0, [])


@pytest.mark.parametrize("order", ["partition", "custom"])
async def test_these_orders_have_one_active_member(file, order):
    subscription = replace(ORDERS, order=order)
    first, second = await file.join(subscription), await file.join(subscription)
    await publish(await file.open(), range(100), key=spread)
    assert numbers(await first.finish(40)) == list(range(40))
    assert not second.shards
    await first.close()
    assert numbers(await second.finish(60)) == list(range(40, 100))


async def test_a_member_with_another_order_waits_for_the_old_ones_to_leave(file):
    old, new = await file.join(), await file.join(replace(ORDERS, order="none"))
    await publish(await file.open(), range(100), key=spread)
    await old.take(100)
    assert not new.shards
    await old.close()
    assert numbers(await new.finish(100)) == list(range(100))


async def test_tries_survive_a_restart(file):
    await publish(await file.open(), [1])
    member = await file.join()
    (delivery,) = await member.take(1)
    delivery.tries = Tries(5, (0, 3), 1)
    member.feed.remember(delivery)
    await member.close(clean=False)
    (again,) = await (await file.join()).take(1)
    assert (again.tries, again.suspect) == (Tries(5, (0, 3), 1), False)


async def test_only_two_unclean_ends_make_a_suspect_and_an_acquittal_lasts(file):
    await publish(await file.open(), [1])
    seen = []
    for clean, acquit in [(True, 0), (True, 0), (False, 0), (True, 0), (False, 0), (True, 0), (False, 1), (True, 0)]:
        member = await file.join()
        (delivery,) = await member.take(1)
        seen.append(delivery.suspect)
        if acquit:
            delivery.suspect = False
            member.feed.remember(delivery)
        await member.close(clean)
    assert seen == [False, False, False, False, False, True, True, False]


async def test_a_charged_crash_makes_a_suspect(file):
    await publish(await file.open(), [1])
    member = await file.join()
    (delivery,) = await member.take(1)
    delivery.tries = Tries(crashes=1)
    member.feed.remember(delivery)
    await member.close()
    assert (await (await file.join()).take(1))[0].suspect


async def test_a_backlog_that_was_never_leased_is_not_suspected(file):
    await publish(await file.open(), range(50_000))
    for _ in range(2):
        member = await file.join()
        await member.take(1)
        await member.close(clean=False)
    assert 0 < sum(delivery.suspect for delivery in await (await file.join()).finish(50_000)) < 10_000


async def test_an_evicted_member_can_write_nothing_and_joins_again(file):
    await publish(await file.open(), [1])
    member = await file.join()
    (stale,) = await member.take(1)
    file.sql("DELETE FROM redrive_members")
    member.feed.settle([stale])
    await member.feed.flush()
    assert await member.feed.backlog() == 1
    with pytest.raises(PublishError):
        await member.feed.forward(stale, "error", failure())
    (fresh,) = await member.finish(1)
    assert fresh.shard is not stale.shard
    assert await member.feed.backlog() == 0


async def test_a_publish_wakes_a_consumer_without_polling(file):
    broker, member = await file.open(), await file.join(poll_interval=3600)
    for number in range(5):
        await publish(broker, [number])
        assert numbers(await member.finish(1)) == [number]


async def test_it_works_where_there_are_no_named_pipes(file, monkeypatch):
    monkeypatch.delattr(os, "mkfifo")
    first, second = await file.join(), await file.join()
    await until(lambda: len(first.shards) == len(second.shards))
    await publish(await file.open(), range(60))
    assert sorted(numbers(await first.finish(30) + await second.finish(30))) == list(range(60))
