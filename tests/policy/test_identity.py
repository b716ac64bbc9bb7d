"""A rule is known by what it matches."""

import re
import subprocess
import sys
from uuid import SafeUUID

import pytest

from redrive import DeadLetter, Policy, Retry, Rule, Status, When
from redrive.brokers.records import Tries


def has_code(code):
    return When(lambda error: error.code == code)


def id_of(match, *others):
    return Policy(*(Rule(other, DeadLetter()) for other in others), Rule(match, Retry(1))).rule_ids[len(others)]


def test_other_rules_do_not_change_a_rules_identity():
    others = (OSError, Status(400), has_code(1), When(lambda error: error.errno == 2))
    for match in (KeyError, Status(409), has_code(2), When(lambda error: error.errno == 3)):
        assert id_of(match) == id_of(match, *others)
        assert id_of(match) not in map(id_of, others)
    assert id_of((KeyError, OSError)) == id_of((OSError, KeyError))


def test_an_identity_is_the_same_in_every_process():
    program = "from redrive import *; print(Policy(Rule(When(lambda e: e.a in {'x', 'y', 'z'}), Retry(1))).rule_ids)"
    run = [sys.executable, "-c", program]
    assert len({subprocess.check_output(run, env={"PYTHONHASHSEED": seed}) for seed in "123"}) == 1


def test_counts_follow_their_rules_and_those_without_rules_keep_their_places():
    tries = Tries().after_failure(1, (10, 20, 30)).after_failure(1, (10, 20, 30))
    assert [tries.under((20, 40, 10)).climbed(rule) for rule in range(3)] == [2, 0, 0]
    assert Tries(2, (0, 2)).under((20, 40, 10)).climbed(1) == 2


def uses(value):
    return When(lambda error: error.matches(value))


@pytest.mark.parametrize(
    ("old", "inserted"),
    [
        (When(lambda error: error.code >= 500), When(lambda error: error.code < 500)),
        (When(lambda error: error.transient), When(lambda error: not error.transient)),
        (When(lambda error: any(it == 1 for it in error.args)), When(lambda error: any(it == 2 for it in error.args))),
        (uses([1, 2]), uses([3])),
        (uses({"a", "b"}), uses({"c"})),
        (uses(range(400, 500)), uses(range(500, 600))),
        (uses(re.compile("busy")), uses(re.compile("denied"))),
        (uses(SafeUUID.safe), uses(SafeUUID.unsafe)),
    ],
)
def test_a_similar_predicate_inserted_above_does_not_take_over_a_rules_count(old, inserted):
    assert id_of(old, inserted) == id_of(old)
