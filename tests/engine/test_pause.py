"""The two rules of Pause, alone and through a guard; and a guard's refusals."""

import asyncio
import itertools

import pytest

from redrive import Backoff, DeadLetter, Pause, Rejected, Retry, Rule, Skip, Unavailable
from redrive.guard import Breaker, Guard

PATIENT = Rule(Unavailable, Pause(), Retry(3, 1), DeadLetter())
KEYS = [f"k{number}" for number in range(30)]


def guarded(guard, down, latency=0.0):
    """A handler that calls the guard for all but negative bodies."""

    @guard
    async def call(number):
        await asyncio.sleep(latency)
        if down(number):
            raise ConnectionError

    async def handler(number: int):
        if number >= 0:
            await call(number)

    return handler


# Charging.


def test_with_no_success_beside_it_only_the_first_failure_is_charged(start):
    kit = start(PATIENT, keys="a")
    kit.fail(Unavailable)
    kit.run_for(600)
    (held,) = kit.members[0].runtime.held()
    assert held.tries > 100
    assert not kit.dead_letters()


def test_a_message_that_fails_while_others_succeed_uses_up_its_ladder(start, times, trickle):
    kit = start(PATIENT, keys="a")
    kit.fail(Unavailable, key="a")
    trickle(kit, 0.3, 20)
    kit.run_until_idle()
    assert times(kit, "a") == [0, 1, 2, 3]
    assert len(kit.dead_letters()) == 1


def test_one_success_pays_for_one_charge(start):
    kit = start(PATIENT, keys="a")
    kit.fail(Unavailable, key="a")
    for _ in range(3):
        kit.run_for(60)
        assert not kit.dead_letters()
        kit.publish("in", -1, key="b")
    kit.run_until_idle(limit=60)
    assert kit.dead_letters()[0].failure.tries.charged == (4,)


def test_a_success_that_began_before_the_failure_proves_nothing(start):
    async def handler(number: int):
        await asyncio.sleep(0.5)

    kit = start(Rule(Unavailable, Pause(), Retry(1, 1)), handler=handler, keys="ab")
    kit.fail(Unavailable, key="b")
    kit.run_for(60)
    assert not kit.dead_letters()


def test_a_skip_proves_nothing(start, trickle):
    kit = start(PATIENT, keys="a")
    kit.fail(Unavailable, key="a")
    kit.fail(Skip)
    trickle(kit, 0.3, 100)
    kit.run_for(60)
    assert not kit.dead_letters()


def test_tries_are_charged_regardless_after_the_limit(start, times):
    kit = start(Rule(Unavailable, Pause(1, limit=100), Retry(3, 1)), keys="a")
    kit.fail(Unavailable)
    kit.run_until_idle()
    assert times(kit, "a")[-3:] == [100, 101, 102]
    assert len(kit.dead_letters()) == 1


def test_a_pause_ends_when_nothing_is_left_to_wait_for(start):
    kit = start(Rule(Unavailable, Pause(limit=100), Retry(3, 1)), keys="a")
    kit.fail(Unavailable)
    kit.run_for(50)
    assert kit.members[0].runtime.problems()
    kit.run_until_idle()
    assert not kit.members[0].runtime.problems()


def test_a_restart_during_an_outage_charges_nothing(start):
    kit = start(Rule(Unavailable, Pause(), Retry(1, 1)), keys="ab")
    kit.fail(Unavailable, duration=100)
    for _ in range(5):
        kit.run_for(10)
        kit.restart()
    kit.run_until_idle()
    assert not kit.dead_letters()


# Probing.


def test_an_hours_outage_costs_no_message_and_ends_by_itself(start):
    kit = start(keys=KEYS * 10, partitions=4)
    kit.fail(ConnectionError, duration=3600)
    kit.run_for(1800)
    assert "is paused" in kit.members[0].runtime.problems()[0]
    kit.run_until_idle()
    done = [found for found in kit.tries if found.outcome == "succeeded"]
    assert len(done) == 300 and 3600 <= done[0].at == done[-1].at <= 3605
    assert sorted(done, key=lambda found: found.key) == sorted(done, key=lambda found: (found.key, int(found.body)))
    assert len(kit.tries) - 300 < 3600 / 4
    assert not kit.dead_letters() and not kit.members[0].runtime.problems()


def test_probes_go_one_at_a_time_with_growing_delay_and_untried_messages_first(start):
    rule = Rule(Unavailable, Pause(Backoff(1, max=8, jitter=0), after=3), Retry(3, 0.1))
    kit = start(rule, keys="abcde", concurrency=1)
    kit.fail(Unavailable)
    kit.run_for(40)
    assert [found.at for found in kit.tries] == [0, 0, 0, 1, 3, 7, 15, 23, 31, 39]
    assert b"".join(found.key for found in kit.tries) == b"abcedabced"


def test_a_message_that_arrives_during_a_pause_is_the_next_probe_and_its_success_ends_it(start, times):
    kit = start(Rule(Unavailable, Pause(10), Retry(3, 1)), keys=KEYS)
    kit.fail(Unavailable, when=lambda found: found.key != b"new")
    kit.run_for(25)
    kit.publish("in", -1, key="new")
    kit.run_until(lambda: times(kit, "new"))
    assert [found.at for found in kit.tries[10:14]] == [10, 20, 30, 30] and kit.tries[12].key == b"new"


def test_a_new_message_does_not_wait_for_a_pause_that_only_retries_have_caused(start, times):
    kit = start(Rule(Unavailable, Pause(10), Retry(3, 1)), keys="abc")
    kit.fail(Unavailable, when=lambda found: found.key != b"new")
    kit.run_for(25)
    kit.publish("in", -1, key="new")
    kit.run_for(1)
    assert times(kit, "new") == [25]


def test_a_probe_that_says_nothing_is_followed_at_once(start, times):
    rules = Rule(Unavailable, Pause(10, after=1), Retry(3, 1)), Rule(KeyError, DeadLetter())
    kit = start(*rules, keys="a", concurrency=1)
    kit.fail(KeyError, key="bad")
    kit.fail(Skip, key="skipped")
    kit.fail(Unavailable)
    kit.run_for(5)
    kit.publish("in", 1, key="bad")
    kit.publish("in", 2, key="skipped")
    kit.run_for(10)
    assert [(found.key, found.at) for found in kit.tries] == [(b"a", 0), (b"skipped", 10), (b"bad", 10), (b"a", 10)]


def test_scattered_failures_cost_no_throughput(start):
    async def handler(number: int):
        await asyncio.sleep(0.01)

    kit = start(handler=handler, keys=[None] * 3200, concurrency=32)
    kit.fail(Unavailable, when=lambda found: found.attempt == 1 and int(found.body) * 7919 % 1000 < 300)
    kit.run_until_idle()
    assert kit.now < 1.4


@pytest.mark.parametrize(("failures", "begins"), [(5, [0.01] * 7), (100, [0.01] * 5 + [0.1, 0.3])])
def test_idle_slots_let_a_few_new_messages_tell_bad_luck_from_an_outage_at_once(start, failures, begins):
    kit = start(Rule(Unavailable, Pause(), Retry(3, 60)), keys="abcde")
    kit.fail(Unavailable, times=failures)
    kit.run_for(0.01)
    for _ in range(7):
        kit.publish("in", -1)
    kit.run_for(1)
    assert [found.at for found in kit.tries[5:]] == begins


# Through a guard.


def test_successes_that_bypass_the_guard_neither_charge_nor_end_the_pause(start, trickle):
    handler = guarded(Guard("db"), lambda _: kit.now < 600)
    kit = start(PATIENT, handler=handler, keys="abcdef")
    trickle(kit, 1, 590)
    kit.run_for(599)
    assert "db is down" in kit.members[0].runtime.problems()[0]
    assert sum(found.outcome == "succeeded" for found in kit.tries) == 590
    kit.run_until_idle()
    assert not kit.dead_letters() and not kit.members[0].runtime.problems()


def test_without_a_guard_the_same_outage_outlasts_the_ladder(start, trickle):
    kit = start(PATIENT, keys="a")
    kit.fail(ConnectionError, key="a", duration=600)
    trickle(kit, 0.5, 100)
    kit.run_until_idle()
    assert len(kit.dead_letters()) == 1


def test_successes_through_the_guard_do_charge(start, times, trickle):
    kit = start(PATIENT, handler=guarded(Guard("db"), lambda number: number == 0), keys="a")
    trickle(kit, 0.3, 20, value=1)
    kit.run_until_idle()
    assert times(kit, "a") == [0, 1, 2, 3]


def test_an_open_circuit_holds_what_it_refuses_and_costs_no_try(start):
    calls = []
    handler = guarded(Guard("db", breaker=Breaker()), lambda _: calls.append(kit.now) or kit.now < 300, 0.01)
    kit = start(Rule(Unavailable, Retry(100, 0.01)), handler=handler, keys=KEYS * 3)
    kit.run_for(200)
    assert kit.members[0].runtime.problems()
    assert all(later - earlier >= 5 for earlier, later in itertools.pairwise(at for at in calls if at > 1))
    assert len(kit.tries) < 200
    assert sum(held.tries for held in kit.members[0].runtime.held()) == len(calls)
    kit.run_until_idle()
    assert not kit.dead_letters() and kit.now < 311


@pytest.mark.parametrize("limit", [{"rate": 2}, {"concurrency": 1}], ids=["rate", "bulkhead"])
def test_a_refusal_costs_no_try(start, limit):
    handler = guarded(Guard("db", timeout=2, **limit), lambda _: False, 1)
    kit = start(Rule(Exception, DeadLetter()), handler=handler, keys=KEYS)
    kit.run_until_idle()
    assert len(kit.tries) > 30
    assert {found.attempt for found in kit.tries} == {1}
    assert not kit.dead_letters()


def test_a_refused_message_waits_as_long_as_the_refusal_says(start, times):
    kit = start(keys="ab")
    kit.fail(Rejected("full", guard="db", retry_after=7), key="a", times=50)
    kit.run_until_idle()
    assert times(kit, "a") == list(range(0, 351, 7))
    assert times(kit, "b") == [0]
