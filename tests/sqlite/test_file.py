import asyncio
import os

from redrive.brokers.records import Record
from tests.sql.support import numbers, publish, until


async def test_work_for_a_message_does_not_grow_with_a_blocked_backlog(file):
    async def steps_for_more_messages(backlog):
        await publish(broker, range(backlog), key=b"blocked")
        await handle_one()
        before = steps[0]
        for _ in range(20):
            await handle_one()
        return steps[0] - before

    async def handle_one():
        await publish(broker, [-1], key=b"free")
        await until(lambda: member.received and member.received[-1].key == b"free")
        member.feed.settle([member.received.pop()])
        await member.feed.flush()

    def count_steps():
        steps[0] += 1

    steps = [0]
    broker, member = await file.open(), await file.join()
    database = member.broker.transport.database
    await database.run(database.connection.set_progress_handler, count_steps, 100)
    short, long = await steps_for_more_messages(100), await steps_for_more_messages(20_000)
    assert long < 5 * short


async def test_it_works_where_there_are_no_named_pipes(file, monkeypatch):
    monkeypatch.delattr(os, "mkfifo")
    first, second = await file.join(), await file.join()
    await until(lambda: len(first.shards) == len(second.shards))
    await publish(await file.open(), range(60))
    assert sorted(numbers(await first.finish(30) + await second.finish(30))) == list(range(60))


async def test_the_file_stops_growing(file):
    broker, member = await file.open(retention=0), await file.join()
    pages = []
    for _ in range(3):
        await asyncio.gather(*{broker.publish("orders", Record(b"x" * 1000)) for _ in range(2000)})
        await member.finish(2000)
        await until(lambda: file.count("redrive_messages") == 0)
        pages.append(file.sql("PRAGMA page_count")[0][0])
    assert pages[-1] < 1.2 * pages[0]
