"""What is particular to parking in tables. The conformance suite has the rest."""

import asyncio
from itertools import permutations

import pytest

from redrive import App, BadMessage, PublishError
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.keys import by_key
from tests.sql.support import TIMEOUT, until

# The last is too long to be its own lane's id.
KEYS = ["a", "b", "c", "k" * 300]


def key_of(number):
    return KEYS[number % len(KEYS)]


ORDERINGS = {"key": "key", "partition": "partition", "function": key_of}


class Billing:
    def __init__(self, database, broken):
        self.url, self.broken, self.handled = database.url, set(broken), []

    async def run(self, order, numbers=(), *, replay=False, key=key_of):
        app = App("billing")

        @app.consumer("orders", order=order)
        async def handle(number: int):
            if number in self.broken:
                raise BadMessage("no")
            # Of two that ran side by side, the later would finish first.
            await asyncio.sleep(0.01 if number % 2 else 0)
            self.handled.append(number)

        async with asyncio.timeout(TIMEOUT), app.running(self.url) as runtime:
            await asyncio.gather(*(app.publish("orders", number, key=key(number)) for number in numbers))
            if replay:
                await DeadLetters(runtime.broker, app.consumers).replay(Filter(), by="ann", trial=0)
            await runtime.until_idle()


@pytest.mark.parametrize(("before", "after"), list(permutations(ORDERINGS, 2)))
async def test_keys_stay_parked_through_a_change_of_order_and_back(database, before, after):
    billing = Billing(database, range(4))
    await billing.run(ORDERINGS[before], range(12))
    await billing.run(ORDERINGS[after], range(12, 20))
    assert billing.handled == []
    billing.broken.clear()
    await billing.run(ORDERINGS[before], range(20, 24), replay=True)
    assert by_key(billing.handled, key_of) == by_key(range(24), key_of)
    assert database.count("redrive_parked") == 0


async def test_messages_of_several_keys_that_a_function_parked_together_run_in_order(database):
    billing = Billing(database, [0, 5])
    await billing.run(lambda number: ("one", "lane"), range(10), key=str)
    billing.broken.remove(0)
    await billing.run("key", replay=True)
    assert billing.handled == list(range(5))
    billing.broken.clear()
    await billing.run("key", replay=True)
    assert billing.handled == list(range(10))
    assert database.count("redrive_parked") == 0


@pytest.mark.parametrize("before", ORDERINGS)
async def test_with_no_order_what_was_parked_runs_at_once(database, before):
    billing = Billing(database, range(4))
    await billing.run(ORDERINGS[before], range(12))
    await billing.run(None, range(12, 20))
    assert sorted(billing.handled) == list(range(4, 20))
    assert database.count("redrive_parked") == 0


async def test_a_member_that_was_evicted_can_neither_put_nor_delete(database):
    first, second = await database.join(), await database.join()
    await until(lambda: len(first.shards) == len(second.shards) == 60)
    putting, deleting = (member.lots[next(iter(member.shards & member.lots.keys()))] for member in (first, second))
    await deleting.put(b"kept", b"1")
    # This blocks the loop, so neither hears of its eviction before it writes.
    database.sql("DELETE FROM redrive_members")
    outcomes = await asyncio.gather(putting.put(b"late", b""), deleting.delete([b"kept"]), return_exceptions=True)
    assert all(isinstance(outcome, PublishError) for outcome in outcomes)
    assert database.sql("SELECT key FROM redrive_parked") == [(b"kept",)]


async def test_a_member_stands_by_while_one_that_cannot_park_is_in_the_group(database):
    old = await database.join()
    await until(lambda: len(old.shards) == 120)
    database.sql("UPDATE redrive_members SET ordering = 'key'")
    new = await database.join()
    for member in (old, new):
        (receiver,) = (each.receiver for each in member.feed._memberships if each.receiver)
        assert await receiver._member.rebalance() == ((2**60 - 1, 0) if member is old else (0, 0))
    await old.close()
    await until(lambda: len(new.shards) == 120)
