import asyncio
import time
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import pytest

from redrive import TooLarge
from redrive.brokers.records import Record, Tries
from tests.sql.support import ORDERS, failure, letters, numbers, publish, until

SHIPPING = replace(ORDERS, group="shipping")


async def test_every_group_gets_every_message_even_one_that_starts_late(database):
    broker = await database.open()
    await publish(broker, range(5))
    billing = await database.join()
    await publish(broker, range(5, 10))
    assert numbers(await billing.finish(10)) == list(range(10))
    assert await billing.feed.backlog() == 0

    shipping = await database.join(SHIPPING)
    assert await shipping.feed.backlog() == 10
    assert numbers(await shipping.finish(10)) == list(range(10))


async def test_records_stay_exact_through_a_retry_and_a_dead_letter(database):
    headers = (("a", b"1"), ("a", None), ("", b""), ("\0é", b"\xff\x00\xfe"))
    sent = [(None, None, ()), (b"", b"", headers), (b"null", b"\0\xff", ()), (bytes(range(256)) * 5000, b"k", headers)]
    broker, member = await database.open(), await database.join()
    await asyncio.gather(*(broker.publish("orders", Record(*record)) for record in sent))
    for route in ("retry", "error"):
        deliveries = await member.take(4)
        assert [(found.body, found.key, found.headers) for found in deliveries] == sent
        for delivery in deliveries:
            await member.feed.forward(delivery, route, failure())
    assert [(found.body, found.key, found.headers) for found in await letters(broker)] == sent


async def test_a_retry_carries_its_tries_and_a_letter_its_first_origin(database):
    broker, member = await database.open(), await database.join()
    before = time.time()
    await publish(broker, [1, 2])
    after = time.time()
    _, second = await member.finish(2)
    await member.feed.forward(second, "retry", failure(failed=3))
    (retry,) = await member.take(1)
    assert (retry.shard.retry, retry.tries) == (True, Tries(3, (3,)))

    await member.feed.forward(retry, "invalid", cause := failure(failed=4))
    (letter,) = await letters(broker)
    assert (letter.kind, letter.failure, letter.origin.source, letter.origin.position) == (
        "invalid",
        cause,
        "orders",
        2,
    )
    assert before <= letter.origin.published_at <= after


async def test_groups_that_share_destinations_get_only_their_own_failures(database):
    shared = {"retry": "later", "error": "dead", "invalid": "dead"}
    subscriptions = [replace(ORDERS, **shared), replace(SHIPPING, **shared)]
    broker = await database.open()
    billing, shipping = [await database.join(subscription) for subscription in subscriptions]
    await publish(broker, [1])
    await shipping.finish(1)
    (delivery,) = await billing.finish(1)
    for route in ("retry", "error", "invalid"):
        await billing.feed.forward(delivery, route, failure())

    assert (await billing.feed.backlog(), await shipping.feed.backlog()) == (1, 0)
    assert [letter.kind for letter in await letters(broker, subscriptions[0])] == ["error", "invalid"]
    assert await letters(broker, subscriptions[1]) == []


async def test_a_failure_destination_can_be_consumed_and_its_letters_stay(database):
    broker, member = await database.open(), await database.join()
    await publish(broker, [7])
    await member.feed.forward((await member.finish(1))[0], "error", failure())
    auditor = await database.join(replace(ORDERS, source="orders.billing.error", group="audit"))
    (delivery,) = await auditor.finish(1)
    assert (delivery.body, delivery.tries, delivery.shard.retry) == (b"7", Tries(), False)
    assert numbers(await letters(broker)) == [7]


async def test_retry_topics_of_an_earlier_policy_are_still_drained(database):
    broker = await database.open()
    await broker.apply([replace(ORDERS, retry="old")])
    member = await database.join(replace(ORDERS, retry="new"))
    for number, topic in enumerate(["old", "new", "orders.billing.retry"]):
        await publish(broker, [number], topic=topic)
    assert sorted(numbers(await member.finish(3))) == [0, 1, 2]


async def test_retries_that_are_not_due_stay_stored(database):
    broker, member = await database.open(), await database.join()
    await publish(broker, range(1001))
    *slow, quick = await member.finish(1001)
    await asyncio.gather(*(member.feed.forward(delivery, "retry", failure(3600)) for delivery in slow))
    await member.feed.forward(quick, "retry", cause := failure(0.3))
    assert numbers(await member.finish(1)) == [1000]
    assert time.time() >= cause.due
    assert (member.received, await member.feed.backlog()) == ([], 1000)


async def test_many_letters_stream_in_batches_with_stable_ids(database):
    broker, member = await database.open(), await database.join()
    await publish(broker, range(2500))
    await asyncio.gather(*(member.feed.forward(found, "error", failure()) for found in await member.finish(2500)))
    batches = [batch async for batch in broker.dead_letters(ORDERS)]
    listed = [letter for batch in batches for letter in batch]
    assert len(batches) > 1
    assert numbers(listed) == list(range(2500))
    assert len({letter.id for letter in listed}) == 2500
    assert await letters(await database.open()) == listed


async def test_pruning_spares_dead_letters_and_what_a_group_has_not_settled(database):
    broker = await database.open(retention=0)
    billing, shipping = await database.join(), await database.join(SHIPPING)
    await publish(broker, range(100))
    first, second, *_ = await billing.finish(100)
    await billing.feed.forward(first, "error", failure())
    await billing.feed.forward(second, "retry", failure(3600))
    shipping.feed.settle([delivery for delivery in await shipping.take(100) if delivery.body != b"50"])
    await shipping.close()

    await until(lambda: database.count("redrive_messages") == 3)
    assert numbers(await letters(broker)) == [0]
    assert numbers(await (await database.join(SHIPPING)).finish(1)) == [50]


async def test_pruning_takes_only_what_is_past_the_retention(database):
    broker = await database.open(retention=3600)
    await publish(broker, range(10))
    database.sql("UPDATE redrive_messages SET published_at = published_at - 3601 WHERE id % 1024 <= 4")
    await publish(await database.open(), [10])
    await until(lambda: database.count("redrive_messages") == 7)
    assert numbers(await (await database.join()).finish(7)) == list(range(4, 11))


async def test_the_documented_way_to_forget_a_group_frees_its_messages(database):
    page = (Path(__file__).parents[2] / f"docs/how-to/{database.kind}.md").read_text()
    broker = await database.open(retention=0)
    await broker.apply([ORDERS])
    await publish(broker, range(10))
    database.script(page.partition("To forget the group")[2].partition("```sql")[2].partition("```")[0])
    await until(lambda: database.count("redrive_messages") == 0)
    assert await (await database.join()).feed.backlog() == 0


async def test_an_edited_letter_over_the_limit_is_refused(database):
    broker = await database.open(max_message_bytes=10)
    await broker.apply([ORDERS])
    await publish(broker, [1], topic="orders.billing.error")
    box = broker.letter_box(ORDERS)
    async with aclosing(box.scan(changing=True)) as batches:
        with pytest.raises(TooLarge, match="11 bytes"):
            await box.resend(await anext(batches), body=b"x" * 11)
