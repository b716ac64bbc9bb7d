"""Shutdowns and rebalances finish or cancel work, and cost no try."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from redrive import App, DeadLetter, Retry, RetryLater, Rule
from redrive.testing import Kit, block_on

STRICT = Rule(Exception, DeadLetter())


async def sleep_for(seconds: float):
    await asyncio.sleep(seconds)


def sleep_on_thread(seconds: float):
    block_on(asyncio.sleep(seconds))


def test_a_shutdown_finishes_what_fits_in_the_grace_period_and_cancels_the_rest(start):
    kit = start(STRICT, handler=sleep_for)
    for key, seconds in [("a", 5), ("a", 1), ("b", 100)]:
        kit.publish("in", seconds, key=key)
    kit.run_for(1)
    kit.stop()
    assert [(found.body, found.outcome) for found in kit.tries] == [(b"5", "succeeded"), (b"100", "cancelled")]
    assert kit.now == pytest.approx(21, abs=0.2)
    kit.start_member()
    kit.run_until_idle()
    assert [(found.body, found.attempt) for found in kit.tries[2:]] == [(b"1", 1), (b"100", 1)]
    assert not kit.dead_letters()


def test_a_shutdown_does_not_wait_for_a_backoff_and_keeps_its_count(start):
    kit = start(Rule(KeyError, Retry(2, 1000)), keys="a")
    kit.fail(KeyError)
    kit.run_for(1)
    kit.restart()
    assert kit.now < 1.1
    kit.run_until_idle()
    assert [found.attempt for found in kit.tries] == [1, 2, 3]


def test_a_shutdown_does_not_wait_for_a_destination_that_refuses(start):
    kit = start(STRICT, keys="a")
    kit.fail(KeyError)
    with kit.refuse_publishes():
        kit.run_for(10)
        kit.restart()
        assert kit.now < 10.1
    kit.run_until_idle()
    assert len(kit.dead_letters()) == 1


def test_a_shutdown_waits_for_a_copy_that_is_on_its_way(start):
    kit = start(STRICT, keys="a")
    kit.server.latency = lambda: 2
    kit.fail(KeyError)
    kit.run_for(1)
    kit.restart()
    kit.run_until_idle()
    assert (len(kit.tries), len(kit.dead_letters())) == (1, 1)


def test_a_shutdown_leaves_a_long_thread_behind_unsettled(start):
    kit = start(STRICT, handler=sleep_on_thread)
    kit.publish("in", 100)
    kit.run_for(1)
    kit.restart()
    assert kit.now < 25
    kit.run_until_idle()
    assert [(found.outcome, found.attempt) for found in kit.tries] == [("killed", 1), ("succeeded", 1)]


def test_the_lifespan_is_open_until_the_last_handler_has_ended():
    seen = []

    @asynccontextmanager
    async def lifespan():
        seen.append("open")
        yield
        seen.append("closed")

    app = App("app", lifespan=lifespan)

    @app.consumer("in")
    async def handler(seconds: float):
        await asyncio.sleep(seconds)
        seen.append("handled")

    with Kit(app) as kit:
        kit.publish("in", 5)
        kit.run_for(1)
    assert seen == ["open", "handled", "closed"]


@pytest.mark.parametrize("handler", [sleep_for, sleep_on_thread])
def test_a_partition_is_handed_over_only_after_its_work_has_ended(start, handler):
    kit = start(STRICT, handler=handler, partitions=2)
    for key in "adad":
        kit.publish("in", 50, key=key)
    kit.after(1, kit.start_member)
    kit.run_until_idle()
    moved = next(found.key for found in kit.tries if found.member == "app-2")
    before, after, *_ = [found for found in kit.tries if found.key == moved]
    assert (before.member, after.member, after.attempt) == ("app-1", "app-2", 1)
    assert before.ended_at == pytest.approx(21 if handler is sleep_for else 50, abs=0.2)
    assert after.at >= before.ended_at
    assert [found.at for found in kit.tries if found.key != moved] == [0, 50]


def test_a_lost_partitions_work_is_cancelled_at_once(start):
    kit = start(STRICT, handler=sleep_for)
    kit.publish("in", 10)
    kit.after(1, lambda: kit.members[0].disconnect(5))
    kit.run_until_idle()
    assert [(found.outcome, found.ended_at) for found in kit.tries] == [
        ("cancelled", 1),
        ("succeeded", pytest.approx(16, abs=0.5)),
    ]


def test_fifty_changes_of_membership_repeat_and_reorder_nothing(start):
    async def handler(number: int):
        await asyncio.sleep(1)

    kit = start(Rule(KeyError, Retry(2, 3)), handler=handler, keys=list("abcdefgh") * 60, partitions=4)
    kit.fail(KeyError, when=lambda found: found.attempt == 1 and int(found.body) % 5 == 0)
    for turn in range(25):
        kit.after(2.1 * turn, kit.start_member)
        kit.after(2.1 * turn + 1.3, lambda: next(m for m in kit.members if m.runtime.state == "running").stop())
    kit.run_until_idle()
    done = [(found.key, int(found.body)) for found in kit.tries if found.outcome == "succeeded"]
    assert sorted(done, key=lambda pair: pair[0]) == sorted(set(done)) and len(done) == 480
    assert Counter(found.outcome for found in kit.tries)["failed"] == 96
    assert len(kit.ended) == 25


def test_start_up_waits_for_the_broker(start, times):
    kit = start(keys="a")
    kit.broker_down(60)
    kit.run_for(30)
    assert "does not answer" in kit.members[0].runtime.not_ready()[0]
    kit.run_until_idle()
    assert 60 <= times(kit, "a")[0] <= 65


def test_until_idle_waits_for_retries_through_the_broker(start):
    kit = start(Rule(KeyError, RetryLater(1, 30)), keys="a")
    kit.fail(KeyError, times=1)
    kit.run(kit.members[0].runtime.until_idle())
    assert 30 < kit.now < 31


def test_a_shutdown_waits_for_a_second_try_at_a_copy_too(start):
    kit = start(STRICT, keys="a")
    kit.server.latency = lambda: 2
    kit.fail(KeyError)
    kit.refuse_publishes(times=1)
    kit.run_for(3)
    kit.restart()
    kit.run_until_idle()
    assert len(kit.dead_letters()) == 1


def test_only_the_brokers_own_trouble_makes_it_unreachable(start):
    kit = start(keys="abcde")
    runtime = kit.members[0].runtime
    assert not runtime.broker_reachable()
    kit.fail(ConnectionError)
    kit.run_for(10)
    assert runtime.problems() and runtime.broker_reachable()
    with kit.broker_down():
        kit.run_for(10)
        assert "does not answer" in runtime.not_ready()[0] and not runtime.broker_reachable()
    kit.run_for(10)
    assert runtime.broker_reachable()
