"""A dead letter keeps its place in its key, and a long wait takes no room from other keys."""

import dataclasses
import enum
import subprocess
import sys
import uuid
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive import ConfigError, DeadLetter, Ignore, Invalid, Retry, RetryLater, Rule
from redrive.brokers.shared.parking.formats import Chunk, decode_key, encode_key
from redrive.brokers.shared.parking.lane import restore_lanes
from redrive.engine.parking import parked
from redrive.engine.parking.lane_ids import id_of_value

AT_ONCE = Rule(KeyError, DeadLetter())
SLOWLY = Rule(KeyError, Retry(None, 60))


def handled(kit, key=None):
    return [int(t.body) for t in kit.tries if t.outcome == "succeeded" and (key is None or t.key == key.encode())]


def numbers(messages):
    return [int(message.body) for message in messages]


def fail(kit, *bodies):
    return kit.fail(KeyError, when=lambda tried: int(tried.body) in bodies)


def engine_of(kit):
    return kit.members[0].runtime.engines[0]


@pytest.mark.parametrize("step", [DeadLetter(), Invalid()], ids=repr)
def test_a_replayed_letter_runs_before_what_is_parked_and_that_before_new_messages(start, step, log):
    kit = start(Rule(KeyError, step), keys="aaaab")
    with fail(kit, 1):
        kit.run_until_idle()
    assert (sorted(handled(kit)), numbers(kit.parked())) == ([0, 4], [2, 3])
    assert "key now wait: run `redrive dlq replay`" in log()[0] and "`release`" in log()[0]
    kit.restart()
    kit.replay()
    kit.publish("in", 5, key="a")
    kit.run_until_idle()
    assert (handled(kit, "a"), kit.parked()) == ([0, 1, 2, 3, 5], [])
    kit.run_for(1)
    assert not any(progress.lot for progress in kit.server.groups["in", "app"].progress)


def test_a_letter_that_fails_again_is_still_in_front(start, log):
    kit = start(AT_ONCE, keys="aa")
    with fail(kit, 0):
        kit.run_until_idle()
        kit.replay()
        kit.run_until_idle()
        assert (len(kit.tries), numbers(kit.parked(*kit.dead_letters()))) == (2, [1])
    assert "its key was waiting behind it, it still is" in log()[1]
    kit.replay()
    kit.run_until_idle()
    assert handled(kit) == [0, 1]


@pytest.mark.parametrize(("act", "letters"), [("discard", 0), ("release", 1)])
def test_an_operator_frees_the_key_even_while_no_process_runs(start, act, letters):
    kit = start(AT_ONCE, keys="aaa")
    fail(kit, 0)
    kit.run_until_idle()
    kit.stop()
    kit.run_for(86_400)
    getattr(kit, act)()
    kit.start_member()
    kit.run_until_idle()
    assert (handled(kit), len(kit.dead_letters())) == ([1, 2], letters)


def test_park_for_frees_the_key_on_time_through_a_restart(start, times, log):
    kit = start(AT_ONCE, keys="aa", park_for=100)
    fail(kit, 0)
    kit.after(50, kit.members[0].kill)
    kit.run_for(200)
    assert (times(kit, "a"), len(kit.dead_letters())) == ([0, 100], 1)
    [line] = (line for line in log() if "park_for" in line)
    assert line.startswith("WARNING") and kit.dead_letters()[0].message_id in line


@pytest.mark.parametrize(
    ("rule", "settings", "key"),
    [
        (AT_ONCE, {"park_for": 0}, "a"),
        (AT_ONCE, {"order": None}, "a"),
        (AT_ONCE, {}, None),
        (Rule(KeyError, RetryLater(1, 1)), {}, "a"),
    ],
)
def test_nothing_is_parked_where_order_is_given_up(start, log, rule, settings, key):
    kit = start(rule, keys=[key], **settings)
    fail(kit, 0)
    kit.run_until_idle()
    kit.publish("in", 1, key=key)
    kit.run_until_idle()
    assert (handled(kit), len(kit.dead_letters())) == ([1], 1)
    assert "now wait" not in log()[0]


@pytest.mark.parametrize("step", [Ignore(), RetryLater(1, 3600)], ids=["ignored", "later"])
def test_a_replayed_letter_that_gives_its_order_up_frees_the_key(start, step):
    kit = start(AT_ONCE, Rule(ValueError, step), keys="aa")
    with fail(kit, 0):
        kit.run_until_idle()
    kit.fail(ValueError, times=1)
    kit.replay()
    kit.run_for(10)
    assert handled(kit) == [1]


def test_under_partition_order_only_the_letters_key_waits(start):
    kit = start(AT_ONCE, keys="abab", order="partition")
    with fail(kit, 0):
        kit.run_until_idle()
    assert (handled(kit), numbers(kit.parked())) == ([1, 3], [2])


class Name:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text.lower() == other.text.lower()

    def __hash__(self):
        return hash(self.text.lower())


@pytest.mark.parametrize("order", [lambda number: (number % 2, "x"), lambda number: Name("abAB"[number % 4])])
def test_the_unit_is_the_order_functions_value(start, order):
    async def handler(number: int): ...

    kit = start(AT_ONCE, handler=handler, keys="wx", order=order)
    with fail(kit, 0):
        kit.run_until_idle()
    for number in (2, 3):
        kit.publish("in", number)
    kit.run_until_idle()
    assert handled(kit) == [1, 3]
    kit.restart()
    kit.publish("in", 4)
    kit.run_until_idle()
    assert numbers(kit.parked()) == [2, 4]
    kit.replay()
    kit.run_until_idle()
    assert handled(kit) == [1, 3, 0, 2, 4]


@pytest.mark.parametrize("key", [b"", b"\xff\x00", b"k" * 100_000], ids=["empty", "binary", "long"])
def test_a_key_may_be_any_bytes(start, key):
    kit = start(AT_ONCE, keys=[key, key, key + b"!"])
    fail(kit, 0)
    kit.run_until_idle()
    assert (handled(kit), [message.key for message in kit.parked()]) == ([2], [key])


def test_a_message_that_cannot_be_parked_stays_unsettled(start):
    kit = start(AT_ONCE, keys="a")
    fail(kit, 0)
    kit.run_until_idle()
    with kit.refuse_publishes("in.app.parked") as refusal:
        kit.publish("in", 1, key="a")
        kit.publish("in", 2, key="b")
        kit.run_for(60)
        assert (handled(kit), kit.server.groups["in", "app"].backlog) == ([2], 1)
        assert "in[0]@1 stays unsettled" in kit.members[0].runtime.problems()[0]
        assert refusal.strikes < 70
    kit.run_until_idle()
    assert (numbers(kit.parked()), kit.members[0].runtime.problems()) == ([1], [])


def test_at_the_limit_the_consumer_pauses_and_says_why(start, monkeypatch):
    monkeypatch.setattr(parked, "MAX_PARKED_KEYS", 3)
    kit = start(AT_ONCE, keys="abc")
    with fail(kit, 0, 1, 2):
        kit.run_until_idle()
    for number, key in enumerate("adad", 3):
        kit.publish("in", number, key=key)
    kit.run_for(60)
    assert handled(kit) == []
    assert "3 of its keys are parked" in kit.members[0].runtime.problems()[0]
    kit.replay()
    kit.run_until_idle()
    assert (handled(kit, "a"), handled(kit, "d"), kit.members[0].runtime.problems()) == ([0, 3, 5], [4, 6], [])


def test_a_stuck_keys_backlog_leaves_memory_and_comes_back_in_order(start, times):
    kit = start(SLOWLY, keys="a" * 3000 + "b", max_messages=200)
    with fail(kit, 0):
        kit.run_for(150)
        assert times(kit, "b")[0] < 1
        assert [round(at) for at in times(kit, "a")] == [0, 60, 120]
        (held,) = kit.members[0].runtime.held()
        assert (held.tries, held.queued_behind, engine_of(kit).unsettled <= 1) == (3, 2999, True)
        kit.restart()
    kit.run_until_idle()
    assert handled(kit, "a") == list(range(3000))
    assert [tried.attempt for tried in kit.tries if tried.body == b"0"] == [1, 2, 3, 4]


def test_more_held_messages_than_the_look_ahead_holds_block_nothing(start):
    kit = start(Rule(KeyError, Retry(3, 60)), keys=map(str, range(1000)), max_messages=100, brake=None)
    fail(kit, *range(1000))
    for second in range(10, 300, 10):
        kit.after(second, lambda: kit.publish("in", -1))
    kit.run_for(11)
    assert (handled(kit), len(kit.members[0].runtime.held())) == ([-1], 1000)
    kit.run_until_idle()
    assert {letter.failure.tries.failed for letter in kit.dead_letters()} == {4}
    assert len(kit.dead_letters()) == 1000


@pytest.mark.parametrize(("order", "letters"), [("retry_now", 0), ("dead_letter_now", 1)])
def test_an_operator_reaches_a_held_message_that_has_left_memory(start, order, letters):
    kit = start(SLOWLY, keys="a" * 100, max_messages=50)
    with fail(kit, 0):
        kit.run_for(10)
    assert engine_of(kit).unsettled == 0

    async def act():
        return getattr(engine_of(kit).controls, order)([kit.members[0].runtime.held()[0].id], "", "ann")

    assert kit.run(act()).done
    kit.run_for(5)
    assert (handled(kit), len(kit.dead_letters())) == (list(range(letters, 100)), letters)


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Account:
    number: int


def test_equal_values_share_an_id_and_others_do_not():
    assert len({id_of_value(value) for value in (1, 1.0, True, Decimal("1.00"))}) == 1
    different = [
        1,
        "1",
        (1,),
        ("1",),
        (1, 2),
        ((1,), 2),
        Account(1),
        Account(2),
        Colour.RED,
        uuid.UUID(int=1),
        10**5000,
    ]
    assert len(set(map(id_of_value, different))) == len(different)


def test_an_id_is_the_same_in_every_process():
    program = (
        "from redrive.engine.parking.lane_ids import id_of_value\n"
        "class Plain:\n  def __init__(self): self.name = 'x'\n"
        "print(id_of_value((frozenset('abcdef'), Plain())))"
    )
    assert (
        len({subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": n}) for n in "123"}) == 1
    )


@given(st.integers(1, 40), st.binary(max_size=8))
def test_a_damaged_record_is_passed_over_or_read_as_it_is(place, noise):
    key = encode_key(Chunk(b"lane", 2**30, 3, 100, 1.5))
    damaged = key[:place] + noise + key[place + 1 :]
    record = decode_key(damaged)
    assert record is None or encode_key(record) == damaged
    restore_lanes([damaged, b"", b"another program's"])


def test_a_newer_format_is_refused():
    with pytest.raises(ConfigError, match="Upgrade redrive"):
        decode_key(b"\x02" + encode_key(Chunk(b"lane", 1, 1, 1, 0))[1:])


def test_unequal_values_with_one_id_lose_nothing(start):
    async def handler(number: int): ...

    kit = start(AT_ONCE, handler=handler, keys="wxyz", order=lambda number: ["a", b"a"][number % 2])
    with fail(kit, 0, 1):
        kit.run_until_idle()
    kit.replay()
    kit.run_until_idle()
    kit.run_for(1)
    assert (sorted(handled(kit)), engine_of(kit).status.parked().keys) == ([0, 1, 2, 3], 0)
    assert engine_of(kit)._parked.lane_count == 0


def test_a_kill_cannot_leave_a_letters_original_parked_behind_later_messages(start):
    kit = start(AT_ONCE, keys="aaa")
    with fail(kit, 0):
        while not kit.parked():
            kit.run_for(0.001)
        kit.members[0].kill()
        kit.restart()
        kit.run_until_idle()
    assert set(numbers(kit.parked())) == {1, 2}
