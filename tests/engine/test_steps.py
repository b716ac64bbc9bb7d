"""Each step of a ladder does what the policy says, when it says."""

import asyncio

import pytest

from redrive import (
    Backoff,
    BadMessage,
    DeadLetter,
    Ignore,
    Invalid,
    Message,
    Retry,
    RetryLater,
    Rule,
    Skip,
    Stop,
    Stopped,
    Unavailable,
)


def test_retry_follows_its_backoff_and_ends_in_a_dead_letter(start, times):
    kit = start(Rule(ValueError, Retry(4, Backoff(1, factor=3, max=20, jitter=0))), keys="a")
    kit.fail(ValueError("no"))
    kit.run_until_idle()
    assert times(kit, "a") == [0, 1, 4, 13, 33]
    assert [found.attempt for found in kit.tries] == [1, 2, 3, 4, 5]
    (letter,) = kit.dead_letters()
    assert (letter.kind, letter.key, letter.body) == ("error", b"a", b"0")
    assert (letter.failure.error_type, letter.failure.error_message, letter.failure.tries.failed) == (
        "ValueError",
        "no",
        5,
    )


def test_retry_blocks_its_key_but_frees_the_worker(start, times):
    kit = start(Rule(ValueError, Retry(2, 10)), keys="aab", concurrency=1)
    kit.fail(ValueError, key="a", times=2)
    kit.run_until_idle()
    assert [(found.body, found.at) for found in kit.tries] == [(b"0", 0), (b"2", 0), (b"0", 10), (b"0", 20), (b"1", 20)]


def test_retry_without_end_holds_a_whole_partition(start, times):
    kit = start(Rule(ValueError, Retry(None, Backoff(1, max=60, jitter=0))), keys="ab", order="partition")
    kit.fail(ValueError, key="a", times=200)
    kit.run_until_idle()
    assert len(times(kit, "a")) == 201
    assert times(kit, "b") == times(kit, "a")[-1:]
    assert not kit.dead_letters()


def test_jitter_spreads_retries_and_never_makes_one_early(start):
    kit = start(Rule(ValueError, Retry(1, Backoff(10))), keys="abcdefgh", seed=1)
    kit.fail(ValueError)
    kit.run_until_idle()
    waits = {found.at for found in kit.tries if found.attempt == 2}
    assert len(waits) == 8 and min(waits) >= 10 and max(waits) <= 11


def test_retry_later_frees_the_key_and_counts_through_restarts(start):
    kit = start(Rule(ValueError, Retry(1, 1), RetryLater(2, Backoff(100, factor=3)), DeadLetter()), keys="aa")
    kit.fail(ValueError, when=lambda found: found.body == b"0")
    kit.after(50, kit.members[0].kill)
    kit.run_until_idle()
    seen = [(found.body, found.attempt, found.at) for found in kit.tries]
    assert seen == [(b"0", 1, 0), (b"0", 2, 1), (b"1", 1, 1), (b"0", 3, 101), (b"0", 4, 401)]
    (letter,) = kit.dead_letters()
    assert (letter.origin.source, letter.origin.position, letter.failure.tries.failed) == ("in", 0, 4)


def test_short_delays_do_not_wait_behind_long_ones(start):
    rules = Rule(KeyError, RetryLater(1, 60)), Rule(ValueError, RetryLater(1, 1))
    kit = start(*rules, keys=[str(number) for number in range(400)], max_messages=100, brake=None)
    kit.fail(KeyError, when=lambda found: found.attempt == 1 and int(found.body) % 2)
    kit.fail(ValueError, when=lambda found: found.attempt == 1)
    kit.run_until_idle()
    assert {(int(found.body) % 2, found.at) for found in kit.tries if found.attempt == 2} == {(0, 1), (1, 60)}


@pytest.mark.parametrize(
    ("step", "kinds"), [(Invalid(), ["invalid"]), (DeadLetter(), ["error"]), (Ignore(), [])], ids=repr
)
def test_an_ending_takes_one_try_and_without_parking_frees_the_key(start, step, kinds):
    kit = start(Rule(ValueError, step), keys="aa", park_for=0)
    kit.fail(ValueError, times=1)
    kit.run_until_idle()
    assert [found.body for found in kit.tries] == [b"0", b"1"]
    assert [letter.kind for letter in kit.dead_letters()] == kinds


def test_stop_ends_the_app_and_leaves_the_message_for_the_next_run(start):
    kit = start(Rule(ValueError, Stop()), keys="aa")
    kit.fail(ValueError("broken"), times=1)
    with pytest.raises(Stopped, match=r"in\[0\]@0 .* ValueError: broken"):
        kit.run_until_idle()
    assert len(kit.tries) == 1
    kit.start_member()
    kit.run_until_idle()
    assert [(found.body, found.attempt) for found in kit.tries] == [(b"0", 1), (b"0", 1), (b"1", 1)]


def test_each_rule_counts_its_own_tries(start):
    kit = start(Rule(KeyError, Retry(2, 1)), Rule(ValueError, Retry(2, 1)), keys="a")
    kit.fail(KeyError, when=lambda found: found.attempt % 2)
    kit.fail(ValueError)
    kit.run_until_idle()
    assert [(letter.failure.error_type, letter.failure.tries.failed) for letter in kit.dead_letters()] == [
        ("KeyError", 5)
    ]


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
def test_an_unmatched_error_gets_three_retries(start, times, error):
    kit = start(keys="a")
    kit.fail(error)
    kit.run_until_idle()
    assert times(kit, "a") == [0, 0.2, 0.6, 1.4]
    assert len(kit.dead_letters()) == 1


def test_a_bad_message_is_invalid_even_under_a_rule_for_everything(start):
    async def handler(number: int):
        raise BadMessage("odd")

    kit = start(Rule(Exception, Retry(3)), handler=handler, keys="a")
    kit.publish("in", b"\xff not json", key="b", headers=[("h", b"\xfe"), ("h", None)])
    kit.run_until_idle()
    assert len(kit.tries) == 2
    assert [(letter.kind, letter.body, letter.headers) for letter in kit.dead_letters()] == [
        ("invalid", b"0", []),
        ("invalid", b"\xff not json", [("h", b"\xfe"), ("h", None)]),
    ]


@pytest.mark.parametrize("step", [Retry(2, 5), RetryLater(2, 5)], ids=["in place", "later"])
def test_retry_after_lengthens_a_wait_but_never_shortens_it(start, times, step):
    kit = start(Rule(Unavailable, step), keys="a")
    kit.fail(Unavailable(retry_after=120), times=1)
    kit.fail(Unavailable(retry_after=1), times=1)
    kit.run_until_idle()
    assert times(kit, "a") == pytest.approx([0, 120, 125], abs=0.002)


def test_skip_settles_without_being_a_success_or_a_failure(start, log):
    kit = start(keys="aa")
    kit.fail(Skip, times=1)
    kit.run_until_idle()
    (engine,) = kit.members[0].runtime.engines
    settled = engine.status.snapshot(kit.members[0].runtime.tally, "").settled
    assert (settled["skipped"], settled["succeeded"], len(kit.tries)) == (1, 1, 2)
    assert not kit.dead_letters() and not log()


def test_a_replay_starts_its_ladder_again_and_says_so(start):
    seen = []

    async def handler(message: Message):
        seen.append((message.attempt, message.replayed, message.source))
        raise ValueError

    kit = start(Rule(ValueError, Retry(1)), handler=handler, keys="a")
    kit.run_until_idle()
    kit.replay()
    kit.run_until_idle()
    assert seen == [(1, False, "in"), (2, False, "in"), (1, True, "in"), (2, True, "in")]
    assert len(kit.dead_letters()) == 1


@pytest.mark.parametrize(
    ("order", "starts"),
    [("key", [0, 0, 0, 0, 1]), ("partition", [0, 1, 2, 3, 4]), (None, [0] * 5), (lambda n: n % 2, [0, 0, 1, 1, 2])],
)
def test_order_decides_what_runs_at_once(start, order, starts):
    async def handler(number: int):
        await asyncio.sleep(1)

    kit = start(handler=handler, keys=["a", "a", "b", None, None], order=order)
    kit.run_until_idle()
    assert [found.at for found in kit.tries] == starts


def test_concurrency_is_reached_and_never_passed(start):
    async def handler(number: int):
        await asyncio.sleep(1)

    kit = start(handler=handler, keys=[None] * 250, concurrency=100)
    kit.run_until_idle()
    assert [found.at for found in kit.tries] == [0] * 100 + [1] * 100 + [2] * 50
