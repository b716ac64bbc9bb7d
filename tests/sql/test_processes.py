import asyncio
import os
import signal
from collections import defaultdict

import pytest

from tests.sql.support import numbers, publish, until


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()

    def read(self):
        lines = self.path.read_text().splitlines()
        return [(int(pid), event, int(number)) for pid, event, number in map(str.split, lines)]

    def of(self, process, wanted):
        return [number for pid, event, number in self.read() if (pid, event) == (process.pid, wanted)]


def suspend(database, process):
    with database.between_writes():
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)


def leases(database):
    return [lease for (lease,) in database.sql("SELECT lease FROM redrive_members")]


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


async def test_a_process_that_joins_late_shares_the_work_in_key_order(database, journal):
    broker = await database.open()
    first = await database.spawn(journal.path, "busy")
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
    second = await database.spawn(journal.path, "busy")
    await keep_a_backlog(lambda: journal.of(second, "ended"))
    await until(lambda: database.count("redrive_pending") == 0)

    assert len(journal.of(second, "ended")) > 100
    by_key = defaultdict(list)
    for _, event, number in journal.read():
        if event != "ready":
            by_key[number % 100].append((event, number))
    for key in range(100):
        assert by_key[key] == [(event, n) for n in range(key, published, 100) for event in ("began", "ended")]


async def test_a_killed_process_is_replaced_without_waiting_for_its_lease(database, journal):
    await publish(await database.open(), range(100))
    process = await database.spawn(journal.path, "hold", "3600")
    await until(lambda: journal.of(process, "began"))
    process.kill()
    assert sorted(numbers(await (await database.join()).finish(100))) == list(range(100))


async def test_a_process_that_blocks_its_event_loop_keeps_its_lease(database, journal):
    await publish(await database.open(), [1])
    process = await database.spawn(journal.path, "block", "2")
    await until(lambda: journal.of(process, "began"))
    # This process falls silent later and has a longer lease, so a blocked heartbeat would be expelled before it is.
    silent = await database.spawn(journal.path, "hold", "3")
    await until(lambda: 3 in leases(database))
    suspend(database, silent)
    member = await database.join()
    await until(lambda: 3 not in leases(database))
    assert not await member.claim_slots()
    journal.path.with_suffix(".go").touch()
    await until(lambda: member.shards and database.count("redrive_pending") == 0)
    assert (member.received, journal.of(process, "ended")) == ([], [1])


async def test_a_stopped_process_is_replaced_and_is_fenced_when_it_wakes(database, journal):
    broker = await database.open()
    await publish(broker, range(10))
    process = await database.spawn(journal.path, "hold", "1")
    await until(lambda: journal.of(process, "began"))
    suspend(database, process)
    member = await database.join()
    assert numbers(await member.finish(10)) == list(range(10))

    process.send_signal(signal.SIGCONT)
    await until(lambda: journal.of(process, "fenced") and len(member.shards) == 60)
    assert journal.of(process, "began") == [0]
    await publish(broker, range(10, 70))
    await until(lambda: len(journal.of(process, "began")) == 2)
