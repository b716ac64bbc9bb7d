"""Each column must be able to fail."""

from collections import Counter

from tools.chaos.ledger import CLEAN_STOP, Fault, Letters, reckon
from tools.chaos.messages import KEYS, count_runnable, is_healthy

COUNT = 3 * KEYS
GOOD = [(1, number) for number in range(COUNT)]
BAD = [number for number in range(COUNT) if not is_healthy(number)]
REPLAYED = Letters(Counter(BAD))
# The first bad message succeeds last, or never.
WITHOUT_IT = [success for success in GOOD if success[1] != BAD[0]]
LATE = [*WITHOUT_IT, (1, BAD[0])]


def test_a_faultless_run_balances():
    ledger = reckon(COUNT, GOOD, REPLAYED, [])
    assert ledger.balances and (ledger.handled, ledger.dead_lettered) == (COUNT, 3)


def test_a_message_that_was_neither_handled_nor_discarded_is_lost():
    ledger = reckon(COUNT, WITHOUT_IT[1:], Letters(Counter(BAD), released={BAD[0]}), [])
    assert ledger.lost == 2 and not ledger.balances
    assert reckon(COUNT, WITHOUT_IT, Letters(Counter(BAD), discarded={BAD[0]}), []).balances


def test_a_message_that_comes_after_a_later_one_of_its_key_is_reordered():
    ledger = reckon(COUNT, [*GOOD[1:], GOOD[0]], REPLAYED, [])
    assert ledger.reordered == 1 and not ledger.balances


def test_so_is_a_replayed_letter_unless_its_key_was_released():
    ledger = reckon(COUNT, LATE, REPLAYED, [])
    assert ledger.reordered == 1 and not ledger.balances
    assert reckon(COUNT, LATE, Letters(Counter(BAD), released={BAD[0]}), []).balances


def test_a_healthy_dead_letter_is_wrong():
    ledger = reckon(COUNT, GOOD, Letters(Counter([0, *BAD])), [])
    assert (ledger.lost, ledger.wrongly_dead_lettered) == (0, 1) and not ledger.balances


def test_a_duplicate_is_put_down_to_the_fault_that_struck_its_process():
    faults = [Fault("kill -9", len(GOOD), [1]), Fault("cut connections", len(GOOD))]
    ledger = reckon(COUNT, [*GOOD, (2, 5), (2, 6), (2, 6)], REPLAYED, faults)
    assert ledger.duplicates_by_fault == {"kill -9": [2], "cut connections": [1]}
    assert ledger.duplicated == 3 and ledger.balances


def test_a_duplicate_needs_a_cause_and_a_clean_stop_is_none():
    for faults in ([], [Fault(CLEAN_STOP, len(GOOD), [1])]):
        assert not reckon(COUNT, [*GOOD, (2, 5)], REPLAYED, faults).balances


def test_the_run_waits_for_no_message_that_is_behind_a_bad_one():
    assert BAD == [300, 700, 1297]
    assert count_runnable(COUNT, (), ()) == COUNT - 3 - 2 - 1
    assert count_runnable(COUNT, {300}, {700}) == COUNT - 1 - 1
