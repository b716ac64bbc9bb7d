from dataclasses import replace

import pytest

from redrive import PublishError
from redrive.brokers.records import Tries
from tests.sql.support import ORDERS, failure, numbers, publish, until


def spread(number):
    return b"key %d" % (number % 200)


@pytest.mark.parametrize(("order", "key"), [("key", spread), ("key", None), ("none", b"one key")])
async def test_a_late_member_gets_half_of_what_the_first_had_fetched(database, order, key):
    await publish(await database.open(), range(200), key=key)
    first = await database.join(replace(ORDERS, order=order))
    await until(lambda: len(first.received) == 200)
    second = await database.join(replace(ORDERS, order=order))
    await until(lambda: second.received and len(first.received) + len(second.received) == 200)
    assert 75 <= len(second.received) <= 125
    assert sorted(numbers(first.received + second.received)) == list(range(200))


async def test_nothing_is_handed_over_until_its_work_has_stopped(database):
    await publish(await database.open(), range(200), key=spread)
    first = await database.join()
    held = await first.take(200)
    first.may_hand_over.clear()
    second = await database.join()
    await until(lambda: first.revoking)
    assert not await second.claim_slots()

    first.feed.settle(held)
    first.may_hand_over.set()
    await until(lambda: second.shards)
    assert (await second.feed.backlog(), second.received) == (0, [])


@pytest.mark.parametrize("order", ["partition", "custom"])
async def test_these_orders_have_one_active_member(database, order):
    subscription = replace(ORDERS, order=order)
    first, second = await database.join(subscription), await database.join(subscription)
    await publish(await database.open(), range(100), key=spread)
    assert numbers(await first.finish(40)) == list(range(40))
    assert not second.shards
    await first.close()
    assert numbers(await second.finish(60)) == list(range(40, 100))


async def test_a_member_with_another_order_waits_for_the_old_ones_to_leave(database):
    old, new = await database.join(), await database.join(replace(ORDERS, order="none"))
    await publish(await database.open(), range(100), key=spread)
    await old.take(100)
    assert not new.shards
    await old.close()
    assert numbers(await new.finish(100)) == list(range(100))


async def test_tries_survive_a_restart(database):
    await publish(await database.open(), [1])
    member = await database.join()
    (delivery,) = await member.take(1)
    delivery.tries = Tries(5, (0, 3), 1)
    member.feed.annotate(delivery)
    await member.close(clean=False)
    (again,) = await (await database.join()).take(1)
    assert (again.tries, again.suspect) == (Tries(5, (0, 3), 1), False)


async def test_only_two_unclean_ends_make_a_suspect_and_an_acquittal_lasts(database):
    await publish(await database.open(), [1])
    seen = []
    for clean, acquit in [(True, 0), (True, 0), (False, 0), (True, 0), (False, 0), (True, 0), (False, 1), (True, 0)]:
        member = await database.join()
        (delivery,) = await member.take(1)
        seen.append(delivery.suspect)
        if acquit:
            delivery.suspect = False
            member.feed.annotate(delivery)
        await member.close(clean)
    assert seen == [False, False, False, False, False, True, True, False]


async def test_a_charged_crash_makes_a_suspect(database):
    await publish(await database.open(), [1])
    member = await database.join()
    (delivery,) = await member.take(1)
    delivery.tries = Tries(crashes=1)
    member.feed.annotate(delivery)
    await member.close()
    assert (await (await database.join()).take(1))[0].suspect


async def test_a_backlog_that_was_never_leased_is_not_suspected(database):
    await publish(await database.open(), range(50_000))
    for _ in range(2):
        member = await database.join()
        await member.take(1)
        await member.close(clean=False)
    assert 0 < sum(delivery.suspect for delivery in await (await database.join()).finish(50_000)) < 10_000


async def test_an_evicted_member_can_write_nothing_and_joins_again(database):
    await publish(await database.open(), [1])
    member = await database.join()
    (stale,) = await member.take(1)
    database.sql("DELETE FROM redrive_members")
    member.feed.settle([stale])
    await member.feed.flush()
    assert await member.feed.backlog() == 1
    with pytest.raises(PublishError):
        await member.feed.forward(stale, "error", failure())
    (fresh,) = await member.finish(1)
    assert fresh.shard is not stale.shard
    assert await member.feed.backlog() == 0


async def test_a_publish_wakes_a_consumer_without_polling(database):
    broker, member = await database.open(), await database.join(poll_interval=3600)
    for number in range(5):
        await publish(broker, [number])
        assert numbers(await member.finish(1)) == [number]
