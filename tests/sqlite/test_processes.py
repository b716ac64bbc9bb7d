import asyncio
import signal
import sqlite3
from collections import defaultdict
from contextlib import closing

import pytest

from tests.sqlite.support import numbers, publish, until


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()

    def read(self):
        return [(int(pid), event, int(number)) for pid, event, number in map(str.split, self.path.open())]

    def of(self, process, wanted):
        return [number for pid, event, number in self.read() if (pid, event) == (process.pid, wanted)]


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


async def test_a_process_that_joins_late_shares_the_work_in_key_order(file, journal):
    broker = await file.open()
    first = await file.spawn(journal.path, "busy")
    published = 0

    # The backlog never runs out, however long the second process takes to start.
    async def keep_a_backlog(enough):
        nonlocal published
        while not enough():
            if published - len(journal.read()) // 2 < 1000:
                await publish(broker, range(published, published + 500), key=lambda number: b"%d" % (number % 100))
                published += 500
            await asyncio.sleep(0.05)

    await keep_a_backlog(lambda: journal.of(first, "ended"))
    second = await file.spawn(journal.path, "busy")
    await keep_a_backlog(lambda: journal.of(second, "ended"))
    await until(lambda: file.count("redrive_pending") == 0)

    assert len(journal.of(second, "ended")) > 100
    by_key = defaultdict(list)
    for _, event, number in journal.read():
        if event != "ready":
            by_key[number % 100].append((event, number))
    for key in range(100):
        assert by_key[key] == [(event, n) for n in range(key, published, 100) for event in ("began", "ended")]


async def test_a_killed_process_is_replaced_without_waiting_for_its_lease(file, journal):
    await publish(await file.open(), range(100))
    process = await file.spawn(journal.path, "hold", "3600")
    await until(lambda: journal.of(process, "began"))
    process.kill()
    assert sorted(numbers(await (await file.join()).finish(100))) == list(range(100))


async def test_a_process_that_blocks_its_event_loop_keeps_its_lease(file, journal):
    await publish(await file.open(), [1])
    process = await file.spawn(journal.path, "block", "2")
    await until(lambda: journal.of(process, "began"))
    member = await file.join()
    await asyncio.sleep(3.5)
    assert not member.shards
    journal.path.with_suffix(".go").touch()
    await until(lambda: member.shards and file.count("redrive_pending") == 0)
    assert (member.received, journal.of(process, "ended")) == ([], [1])


async def test_a_stopped_process_is_replaced_and_is_fenced_when_it_wakes(file, journal):
    broker = await file.open()
    await publish(broker, range(10))
    process = await file.spawn(journal.path, "hold", "1")
    await until(lambda: journal.of(process, "began"))
    # Holding the write lock makes sure that the process is not stopped while it has it.
    with closing(sqlite3.connect(file.path, timeout=60)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(0.2)
    member = await file.join()
    assert numbers(await member.finish(10)) == list(range(10))

    process.send_signal(signal.SIGCONT)
    await until(lambda: journal.of(process, "fenced") and len(member.shards) == 60)
    assert journal.of(process, "began") == [0]
    await publish(broker, range(10, 70))
    await until(lambda: len(journal.of(process, "began")) == 2)
