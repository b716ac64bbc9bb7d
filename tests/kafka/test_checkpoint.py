"""Commit metadata may forget that a message is finished, but never claims it of one that is not."""

import random
import zlib
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive.brokers.kafka.commits.checkpoint import BUDGET, Checkpoint, NewerFormat, read, write
from redrive.brokers.kafka.commits.crashes import Evidence
from redrive.brokers.kafka.commits.ledger import Ledger
from redrive.brokers.records import Delivery, Shard, Tries


def finished(point):
    return set(range(point.offset, point.end)) - set(point.unfinished)


def scattered(seed, span, density):
    chance, base = random.Random(seed), 2**40
    unfinished = [base, *(base + step for step in range(1, span) if chance.random() < density)]
    histories = {offset: (Tries(chance.randrange(99), (1, 2)), False) for offset in unfinished if chance.random() < 0.1}
    return Checkpoint(base, base + span, unfinished, histories, Evidence("working", 1, 2, 3), "id")


@given(st.integers(), st.integers(1, 1000), st.floats(0, 1))
def test_a_small_checkpoint_comes_back_whole(seed, span, density):
    point = scattered(seed, span, density)
    text, complete = write(point)
    back = read(point.offset, text)
    assert complete
    assert (finished(back), back.histories, back.evidence) == (finished(point), point.histories, point.evidence)


@pytest.mark.parametrize("budget", [BUDGET, 300, 100, 10])
@pytest.mark.parametrize("density", [0.1, 0.5, 0.9])
def test_a_large_checkpoint_describes_a_shorter_range(budget, density):
    point = scattered(1, 100_000, density)
    killer = point.unfinished[-1]
    point.histories[killer] = (Tries(crashes=2), True)
    text, complete = write(point, budget)
    back = read(point.offset, text)
    assert text.isascii() and len(text) <= budget and not complete
    assert finished(back) == {offset for offset in finished(point) if offset < back.end}
    if budget >= 100:
        assert back.histories[killer] == (Tries(crashes=2), True)
    if budget == BUDGET:
        assert back.end - back.offset > 10_000


def test_one_held_message_before_millions_of_finished_ones_takes_a_few_bytes():
    text, complete = write(Checkpoint(7, 50_000_000, [7]))
    assert complete and len(text) < 100
    assert read(7, text).end == 50_000_000


@given(st.text() | st.binary().map(lambda data: "redrive:1:" + b64encode(zlib.compress(data)).decode()))
def test_garbage_means_deliver_again(text):
    assert read(5, text) == Checkpoint(5, 5)


@given(st.integers(0, 50), st.integers(10, 10_000), st.integers(0, 3), st.text(max_size=3))
def test_damage_never_makes_a_message_finished(seed, where, cut, patch):
    point = scattered(seed, 200, 0.5)
    text, _ = write(point)
    where = 10 + where % (len(text) - 10)
    assert finished(read(point.offset, text[:where] + patch + text[where + cut :])) <= finished(point)


def test_metadata_that_was_copied_to_another_offset_is_ignored():
    assert read(3, write(Checkpoint(7, 20, [7]))[0]) == Checkpoint(3, 3)


def test_a_newer_format_is_told_from_garbage():
    with pytest.raises(NewerFormat):
        read(0, "redrive:2:whatever")


@given(st.integers(), st.sampled_from([BUDGET, 90]))
def test_restarts_at_any_point_skip_nothing_and_repeat_only_what_did_not_fit(seed, budget):
    chance, shard = random.Random(seed), Shard("log")
    log = sorted(chance.sample(range(400), 150))
    point, settled = Checkpoint(0, 0), set()
    for _ in range(8):
        ledger, position = Ledger(point), chance.randint(point.offset, 400)
        fetched = [offset for offset in log if point.offset <= offset < position]
        delivered = ledger.admit([Delivery(shard, offset, None, None, (), 0) for offset in fetched], {}, 0).deliveries
        if budget == BUDGET:
            assert not settled & {delivery.position for delivery in delivered}
        for delivery in chance.sample(delivered, len(delivered) // 2):
            settled.add(ledger.unfinished.pop(delivery.position).position)
        state = ledger.checkpoint(position)
        point = read(state.offset, write(state, budget)[0])
        assert {offset for offset in log if offset < point.offset or offset in finished(point)} <= settled


def test_the_rules_identities_take_little_room_from_the_tries():
    rules = tuple(random.Random(1).sample(range(2**32), 12))
    offsets = list(range(300))
    histories = {offset: (Tries(offset % 7, (0,) * 11 + (offset % 7,), rules=rules), False) for offset in offsets}
    text, complete = write(Checkpoint(0, 1000, offsets, histories))
    assert complete and len(text) <= BUDGET and read(0, text).histories == histories


RULES = st.lists(st.integers(0, 2**64 - 1), max_size=196).map(tuple)


@given(st.lists(RULES, max_size=5), st.sampled_from([BUDGET, 300]))
def test_tries_with_any_rules_fit_the_budget_or_are_left_out_whole(all_rules, budget):
    histories = {n: (Tries(1, (1,) * len(rules), rules=rules), False) for n, rules in enumerate(all_rules)}
    text, _ = write(Checkpoint(0, 9, [0, 1, 2, 3, 4], histories), budget)
    assert len(text) <= budget and read(0, text).histories.items() <= histories.items()
