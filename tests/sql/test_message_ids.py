from contextlib import aclosing
from dataclasses import replace

import pytest

from tests.sql.support import ORDERS, failure, letters, numbers, publish


async def replay_all(broker):
    box = broker.letter_box(ORDERS)
    async with aclosing(box.scan(changing=True)) as batches:
        async for batch in batches:
            await box.resend(batch)
            await box.remove(batch)


async def test_an_id_is_unique_and_survives_redelivery_retries_and_replays(database):
    async def take_ids(member):
        deliveries = await member.take(3)
        return deliveries, dict(zip(numbers(deliveries), (d.shard.message_id(d) for d in deliveries), strict=True))

    # Each is the first message of its topic.
    broker, member = await database.open(), await database.join()
    for number, topic in enumerate(["orders", "orders.billing.retry", "orders.billing.error"]):
        await publish(broker, [number], topic=topic, key=b"key")
    await replay_all(broker)
    _, ids = await take_ids(member)
    assert len(set(ids.values())) == 3

    # Another order puts them in other slots.
    await member.close()
    member = await database.join(replace(ORDERS, order="partition"))
    for route in ("retry", "error", "retry"):
        deliveries, again = await take_ids(member)
        assert again == ids
        for delivery in deliveries:
            await member.feed.forward(delivery, route, failure())
        member.feed.settle(deliveries)
        await replay_all(broker)


@pytest.mark.parametrize("topic", ["orders", "orders.billing.retry", "orders.billing.error"])
async def test_a_letter_has_the_id_of_its_replay_wherever_it_was_first_published(database, topic):
    broker, member = await database.open(), await database.join()
    await publish(broker, [1], topic=topic, key=b"key")
    ids = set()
    for turn in range(3):
        if turn or not topic.endswith("error"):
            (delivery,) = await member.take(1)
            ids.add(delivery.shard.message_id(delivery))
            await member.feed.forward(delivery, "error", failure())
            member.feed.settle([delivery])
        (letter,) = await letters(broker)
        ids.add(letter.message_id)
        await replay_all(broker)
    assert len(ids) == 1
