"""Bulkheads and rate limits."""

import asyncio
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import Mock

import pytest

from redrive import GuardError, Rejected
from redrive.guard import Breaker, Bulkhead, BulkheadFull, Guard, Rate, RateLimited


async def outcome(awaitable):
    try:
        await awaitable
    except GuardError as failure:
        return failure.reason, round(asyncio.get_running_loop().time(), 2)
    return "ok", round(asyncio.get_running_loop().time(), 2)


async def together(*awaitables):
    return await asyncio.gather(*map(outcome, awaitables))


def test_guards_share_a_bulkhead_whose_queue_is_served_in_order(virtually):
    pool = Bulkhead(1, queue=2)
    get, put = (Guard(name, concurrency=pool)(asyncio.sleep) for name in ("get", "put"))
    assert virtually(together(get(1), put(2), get(4), put(1))) == [("ok", 1), ("ok", 3), ("ok", 7), ("rejected", 0)]


def test_a_queued_call_waits_no_longer_than_the_time_out(virtually):
    sleep = Guard("users", concurrency=1, queue=5, timeout=3)(asyncio.sleep)
    assert virtually(together(sleep(2), sleep(2), sleep(2))) == [("ok", 2), ("ok", 4), ("rejected", 3)]


def test_raising_the_limit_lets_queued_calls_in(virtually):
    guard = Guard("users", concurrency=1, queue=5)
    sleep = guard(asyncio.sleep)

    async def main():
        asyncio.get_running_loop().call_later(1, lambda: guard.configure(concurrency=2))
        return await together(sleep(9), sleep(1), sleep(1))

    assert virtually(main()) == [("ok", 9), ("ok", 2), ("ok", 3)]


@pytest.mark.parametrize("handed_a_slot", [False, True])
async def test_a_cancelled_waiter_leaves_nothing_behind(handed_a_slot):
    guard = Guard("users", concurrency=1, queue=1)
    sleep = guard(asyncio.sleep)
    running, waiting = asyncio.create_task(sleep(999)), asyncio.create_task(sleep(999))
    await asyncio.sleep(0)
    for task in (running, waiting) if handed_a_slot else (waiting, running):
        task.cancel()
    await asyncio.wait([running, waiting])
    assert (guard.snapshot().running, guard.snapshot().queued) == (0, 0)


def test_outside_a_consumer_a_full_bulkhead_counts_against_the_breaker(virtually):
    guard = Guard("users", concurrency=1, breaker=Breaker(minimum_calls=2))
    sleep = guard(asyncio.sleep)
    reasons = [reason for reason, _ in virtually(together(*(sleep(1) for _ in range(4))))]
    assert reasons == ["ok", "rejected", "rejected", "circuit_open"]


def test_threads_and_loops_never_pass_the_limit(eventually):
    pool, lock, inside, seen = Bulkhead(3, queue=2), threading.Lock(), [0], set()

    def count(change):
        with lock:
            inside[0] += change
            seen.add(inside[0])

    def work():
        count(1)
        time.sleep(random.random() / 1000)
        count(-1)

    async def async_work():
        count(1)
        try:
            await asyncio.sleep(random.random() / 1000)
        finally:
            count(-1)

    def hammer(guard):
        for _ in range(100):
            with suppress(GuardError):
                guard(work)()
            time.sleep(0.0002)

    async def async_hammer(guard):
        for _ in range(100):
            with suppress(GuardError):
                await guard(async_work)()
            await asyncio.sleep(0.0002)

    guards = [Guard("patient", concurrency=pool), Guard("hasty", concurrency=pool, timeout=0.0005)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(12) as threads:
            jobs = [threads.submit(hammer, guard) for guard in guards * 4]
            jobs += [threads.submit(asyncio.run, async_hammer(guard)) for guard in guards * 2]
            for job in jobs:
                job.result()
    finally:
        sys.setswitchinterval(interval)
    eventually(lambda: (pool.running, pool.queued) == (0, 0))
    assert max(seen) == 3
    assert sum(sum(guard.snapshot().counts.values()) for guard in guards) == 1200


def test_no_period_holds_more_calls_than_the_rate(hand):
    made = []
    call = Guard("users", rate=Rate(5, per=2), clock=hand.clock)(lambda: made.append(hand.time))
    for step in range(160):
        hand.time = step / 16
        with suppress(RateLimited):
            call()
    assert len(made) == 25
    assert min(later - earlier for earlier, later in zip(made, made[5:], strict=False)) == 2


def test_a_rate_with_a_fraction_holds_in_every_second_and_on_average(hand):
    made = []
    call = Guard("users", rate=1000 / 60, clock=hand.clock)(lambda: made.append(hand.time))
    for step in range(6000):
        hand.time = step / 1000
        with suppress(RateLimited):
            call()
    assert max(sum(start <= other < start + 1 for other in made) for start in made) == 17
    assert len(made) == pytest.approx(100, abs=2)


def test_a_rate_limit_says_when_there_is_room_and_does_not_open_the_breaker(hand):
    guard = Guard("users", rate=0.5, breaker=Breaker(minimum_calls=1), clock=hand.clock)
    guard(Mock())()
    hand.time = 0.5
    with pytest.raises(RateLimited) as raised:
        guard(Mock())()
    assert (raised.value.reason, raised.value.retry_after, guard.snapshot().state) == ("rejected", 1.5, "closed")


def test_a_call_that_the_bulkhead_refuses_does_not_use_up_the_rate(hand):
    guard = Guard("users", rate=2, concurrency=1, clock=hand.clock)

    @guard
    def outer():
        with pytest.raises(BulkheadFull):
            guard(Mock())()

    outer()
    assert guard(lambda: "room")() == "room"


@pytest.mark.parametrize(
    ("options", "hold", "ideal"),
    [
        ({"rate": 100}, 0, 19),
        ({"rate": Rate(1, per=0.01)}, 0, 20),
        ({"concurrency": 10}, 0.05, 10),
        ({"concurrency": 1}, 0.005, 10),
    ],
)
def test_a_crowd_that_obeys_retry_after_neither_spins_nor_wastes_capacity(virtually, options, hold, ideal):
    guard, chance = Guard("users", **options), random.Random(1)
    work = guard(asyncio.sleep)

    async def insist():
        while True:
            try:
                return await work(hold * chance.uniform(0.5, 1.5))
            except Rejected as refusal:
                await asyncio.sleep(refusal.retry_after + chance.uniform(0, 0.001))

    async def main():
        await asyncio.gather(*(insist() for _ in range(2000)))
        return asyncio.get_running_loop().time()

    assert virtually(main()) < ideal * 1.25
    assert guard.snapshot().counts["rejected"] < 2000 * 7
