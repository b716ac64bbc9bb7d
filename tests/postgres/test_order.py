"""Commits that overlap, and clocks that disagree, lose and reorder nothing."""

import asyncio
import time
from contextlib import contextmanager

import psycopg
import pytest
from msgspec.structs import replace

from redrive.brokers.records import Record
from redrive.clock import Clock
from tests.sql.support import ORDERS, failure, numbers, publish, until

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@contextmanager
def commits_held(database, body):
    """A publish of that body has written its rows, and cannot commit until this is closed."""
    database.script(
        f"""CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF position('{body}'::bytea IN NEW.record) > 0 THEN PERFORM pg_advisory_xact_lock(1); END IF;
            RETURN NEW;
        END $$;
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON redrive_broker.messages INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION hold()"""
    )
    with psycopg.connect(database.url) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(1)")
        yield


async def test_a_later_publish_cannot_take_the_cursor_past_a_slow_commit(database):
    slow, quick, member = await database.open(), await database.open(), await database.join()
    with commits_held(database, 111111):
        first = slow.publish("orders", Record(b"111111"))
        await until(lambda: database.script(WAITING))
        second = quick.publish("orders", Record(b"2"))
        await until(lambda: second.done() or len(database.script(WAITING)) == 2)
    await asyncio.gather(first, second)
    assert numbers(await member.finish(2)) == [111111, 2]


async def test_a_group_that_is_created_during_a_commit_gets_that_message(database):
    publisher, creator = await database.open(), await database.open()
    with commits_held(database, 111111):
        sent = publisher.publish("orders", Record(b"111111"))
        await until(lambda: database.script(WAITING))
        created = asyncio.create_task(creator.apply([ORDERS]))
        await until(lambda: created.done() or len(database.script(WAITING)) == 2)
    await asyncio.gather(sent, created)
    assert (await creator.lag(ORDERS)).count == 1
    assert numbers(await (await database.join()).finish(1)) == [111111]


async def test_many_publishers_to_several_topics_keep_their_keys_in_order(database):
    async def send(number):
        broker, topics = await database.open(), ["orders", "other"][:: 1 if number % 2 else -1]
        for start in range(0, 200, 5):
            await asyncio.gather(
                *(publish(broker, range(start, start + 5), topic=t, key=b"%d" % number) for t in topics)
            )

    member = await database.join()
    await asyncio.gather(*map(send, range(6)))
    deliveries = await member.finish(1200)
    for number in range(6):
        assert numbers(found for found in deliveries if found.key == b"%d" % number) == list(range(200))
    assert database.script("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()") == [(0,)]


@pytest.mark.parametrize("skew", [-86400, 86400])
async def test_a_machine_with_a_wrong_clock_times_retries_and_ages_rightly(database, skew):
    clock = Clock(wall=lambda: time.time() + skew)
    broker, member = await database.open(clock=clock), await database.join(clock=clock)
    began = time.monotonic()
    await publish(broker, [1])
    assert 0 <= (await broker.lag(ORDERS)).oldest_age <= time.monotonic() - began
    (delivery,) = await member.finish(1)
    began = time.monotonic()
    await member.feed.forward(delivery, "retry", replace(failure(0.5), due=clock.wall() + 0.5))
    await member.close()

    (retry,) = await (await database.join()).take(1)
    assert time.monotonic() - began >= 0.45
    assert retry.due == 0
