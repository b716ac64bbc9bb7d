"""Each column must be able to fail."""

from tools.chaos.ledger import CLEAN_STOP, Fault, reckon
from tools.chaos.messages import KEYS, is_healthy

COUNT = 3 * KEYS
GOOD = [(1, number) for number in range(COUNT) if is_healthy(number)]
BAD = [number for number in range(COUNT) if not is_healthy(number)]


def test_a_faultless_run_balances():
    ledger = reckon(COUNT, GOOD, BAD, [])
    assert ledger.balances and ledger.handled + ledger.dead_lettered == COUNT and ledger.dead_lettered == 3


def test_a_message_that_was_neither_handled_nor_dead_lettered_is_lost():
    ledger = reckon(COUNT, GOOD[1:], BAD[1:], [])
    assert ledger.lost == 2 and not ledger.balances


def test_a_message_that_comes_after_a_later_one_of_its_key_is_reordered():
    ledger = reckon(COUNT, [*GOOD[1:], GOOD[0]], BAD, [])
    assert ledger.reordered == 1 and not ledger.balances


def test_a_healthy_dead_letter_is_wrong():
    ledger = reckon(COUNT, GOOD[1:], [0, *BAD], [])
    assert (ledger.lost, ledger.wrongly_dead_lettered) == (0, 1) and not ledger.balances


def test_a_duplicate_is_put_down_to_the_fault_that_struck_its_process():
    faults = [Fault("kill -9", len(GOOD), [1]), Fault("cut connections", len(GOOD))]
    ledger = reckon(COUNT, [*GOOD, (2, 5), (2, 6), (2, 6)], BAD, faults)
    assert ledger.duplicates_by_fault == {"kill -9": [2], "cut connections": [1]}
    assert ledger.duplicated == 3 and ledger.balances


def test_a_duplicate_needs_a_cause_and_a_clean_stop_is_none():
    for faults in ([], [Fault(CLEAN_STOP, len(GOOD), [1])]):
        assert not reckon(COUNT, [*GOOD, (2, 5)], BAD, faults).balances
