"""Handlers that are slow, that hang, or that cannot be stopped."""

import asyncio
import contextlib

import pytest

from redrive import DeadLetter, Retry, Rule, TimedOut
from redrive.testing import block_on

AGAIN = Rule(TimedOut, Retry(1, 1))


def test_each_try_gets_the_whole_timeout_from_its_own_start(start):
    kit = start(AGAIN, keys="a", timeout=30)
    kit.hang()
    kit.after(7, lambda: kit.publish("in", 1, key="b"))
    kit.run_until_idle()
    assert [(found.at, found.ended_at) for found in kit.tries] == [(0, 30), (7, 37), (31, 61), (38, 68)]
    assert kit.dead_letters()[0].failure.error_message == "The handler did not finish within 30 s"


def test_the_timeout_still_applies_after_a_long_idle_spell(start):
    kit = start(Rule(TimedOut, DeadLetter()), keys="a", timeout=30)
    kit.run_for(1000)
    kit.hang()
    kit.publish("in", 1)
    kit.run_until_idle()
    assert kit.tries[-1].ended_at == 1030


def test_no_timeout_means_no_limit(start):
    async def handler(number: int):
        await asyncio.sleep(86_400)

    kit = start(handler=handler, keys="a", timeout=None)
    kit.run_until_idle()
    assert [found.outcome for found in kit.tries] == ["succeeded"]


def test_a_handler_that_swallows_its_cancellation_has_still_timed_out(start):
    async def handler(number: int):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(100 if number == 0 else 1)

    kit = start(AGAIN, handler=handler, keys="aa", timeout=5, concurrency=1)
    kit.run_until_idle()
    assert [letter.body for letter in kit.dead_letters()] == [b"0"]
    kit.discard()
    kit.run_until_idle()
    assert (kit.tries[-1].body, round(kit.tries[-1].ended_at - kit.tries[-1].at, 3)) == (b"1", 1)


def test_the_dead_letter_of_a_hang_shows_where_it_hung(start):
    async def handler(number: int):
        await asyncio.Event().wait()

    kit = start(AGAIN, handler=handler, keys="a")
    kit.run_until_idle()
    assert "await asyncio.Event().wait()" in kit.dead_letters()[0].failure.traceback


def test_a_hang_is_held_until_others_succeed(start, trickle):
    kit = start(keys="a", timeout=10)
    kit.hang(key="a")
    kit.run_for(600)
    assert not kit.dead_letters() and kit.members[0].runtime.problems()
    trickle(kit, 10, 450)
    kit.run_until_idle()
    assert [letter.key for letter in kit.dead_letters()] == [b"a"]


def test_a_thread_that_times_out_keeps_its_key_and_slot_until_it_ends(start):
    def handler(number: int):
        block_on(asyncio.sleep(15 if number == 0 else 0))

    kit = start(Rule(TimedOut, DeadLetter()), handler=handler, keys="aab", timeout=10, concurrency=1, park_for=0)
    kit.run_until_idle()
    assert [found.at for found in kit.tries] == [0, 15, 15]
    assert [letter.body for letter in kit.dead_letters()] == [b"0"]
    assert not kit.ended


def stuck_thread(number: int):
    block_on(asyncio.sleep(10**6 if number == 0 else 1))


async def stuck_task(number: int):
    for _ in range(3):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(10**6 if number == 0 else 1)
            break


@pytest.mark.parametrize("handler", [stuck_thread, stuck_task])
def test_a_stuck_handler_ends_its_process_and_alone_is_charged(start, trickle, handler):
    kit = start(handler=handler, keys="aabc", timeout=10)
    trickle(kit, 5, 20)
    kit.run_for(19)
    first = kit.members[0]
    assert not first.runtime.not_live()
    kit.run_for(1.001)
    assert "in[0]@0 is stuck" in first.runtime.not_live()[0]
    kit.run_until_idle()
    assert [member.ending for member in kit.ended] == ["stuck"] * 3
    assert [(letter.body, letter.failure.error_type) for letter in kit.dead_letters()] == [(b"0", "Crashed")]
    assert sorted(found.body for found in kit.tries if found.outcome == "succeeded")[-2:] == [b"2", b"3"]
    assert [found.body for found in kit.parked()] == [b"1"]


def test_a_stuck_message_that_has_the_only_slot_lets_others_go_first(start):
    kit = start(handler=stuck_thread, keys=[None] * 20, timeout=10, concurrency=1)
    kit.run_until(lambda: len(kit.ended) == 2)
    assert {found.body for found in kit.tries if found.outcome == "succeeded"} == {b"%d" % n for n in range(1, 20)}


def test_a_lone_stuck_message_is_held_and_stops_no_other_consumer(app, start):
    @app.consumer("other")
    async def other(body: bytes): ...

    kit = start(handler=stuck_thread, keys="a", timeout=10)
    kit.run_until(lambda: len(kit.ended) == 5)
    kit.run_until(lambda: kit.tries[-1].ended_at is None)
    kit.publish("other", 1)
    kit.run_for(1)
    assert (kit.tries[-1].source, kit.tries[-1].outcome) == ("other", "succeeded")
    assert not kit.dead_letters()


def test_a_stuck_message_needs_no_other_to_succeed_if_the_policy_does_not_pause(start):
    kit = start(AGAIN, handler=stuck_thread, keys="a", timeout=10)
    kit.run_until_idle()
    assert [(letter.failure.error_type, letter.failure.tries.crashes) for letter in kit.dead_letters()] == [
        ("Crashed", 3)
    ]


def test_inside_another_program_a_stuck_thread_fails_liveness_until_it_ends(start):
    def handler(number: int):
        block_on(asyncio.sleep(50))

    kit = start(Rule(TimedOut, DeadLetter()), handler=handler, keys="a", timeout=10)
    runtime = kit.members[0].runtime
    runtime.stop_when_stuck = False
    kit.run_for(49)
    assert runtime.not_live()
    kit.run_until_idle()
    assert not runtime.not_live()
    assert kit.dead_letters()[0].failure.tries.crashes == 0
