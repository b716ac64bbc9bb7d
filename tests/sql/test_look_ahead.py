import asyncio
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from redrive.brokers.records import Record
from tests.sql.support import ORDERS, numbers, publish, until


async def test_a_blocked_key_with_a_huge_backlog_holds_up_no_other(database):
    broker = await database.open()
    await publish(broker, range(30_000), key=b"blocked")
    await publish(broker, [-1], key=b"free")
    member = await database.join()
    await until(lambda: -1 in numbers(member.received))
    assert len(member.received) < 100

    member.received = [delivery for delivery in member.received if delivery.key == b"blocked"]
    assert numbers(await member.finish(30_000)) == list(range(30_000))


async def test_a_keys_share_is_bounded_by_bytes_too(database):
    broker = await database.open()
    await asyncio.gather(*(broker.publish("orders", Record(b"x" * 2**19, b"blocked")) for _ in range(8)))
    await publish(broker, [1], key=b"free")
    member = await database.join(replace(ORDERS, max_bytes=2**21))
    assert [delivery.key for delivery in await member.take(2)] == [b"blocked", b"free"]


@pytest.mark.parametrize("seed", range(3))
async def test_keys_keep_their_order_through_deferring_and_restarts(database, seed):
    chance = random.Random(seed)
    keys = [b"%d" % int(chance.paretovariate(0.7)) for _ in range(4000)]
    await publish(await database.open(), range(4000), key=keys.__getitem__)
    subscription = replace(ORDERS, max_messages=chance.choice([100, 100_000]), concurrency=4 + 60 * seed)
    member = await database.join(subscription)
    finished = defaultdict(list)
    while sum(map(len, finished.values())) < 4000:
        await until(lambda member=member: member.received)
        chosen = {key for key in sorted({found.key for found in member.received}) if chance.random() < 0.7}
        done = [found for found in member.received if found.key in chosen]
        member.received = [found for found in member.received if found.key not in chosen]
        member.feed.settle(done)
        for delivery in done:
            finished[delivery.key].append(int(delivery.body))
        if chance.random() < 0.03:
            await member.close()
            member = await database.join(subscription)
    assert finished == {key: [number for number in range(4000) if keys[number] == key] for key in set(keys)}
