"""The incident table must count every harm, whoever does it, and the page must show what was measured."""

import pytest

from benchmarks.incidents import report
from benchmarks.incidents.catalogue import INCIDENTS, Answer, Fault, Incident
from benchmarks.incidents.contenders import CONTENDERS
from benchmarks.incidents.dependency import Dependency
from benchmarks.incidents.ledger import reckon


class Story:
    """Ten messages of five keys, all published at time 0, and the calls that a consumer makes for them."""

    def __init__(self, *faults):
        self.time = 0
        incident = Incident("test", "", "", 10, 10, 0, faults, key=lambda number: number % 5)
        self.dependency = Dependency(incident, lambda: self.time)

    def call(self, time, *numbers):
        self.time = time
        for number in numbers:
            self.dependency.record(number, self.dependency.answer(number))

    def ledger(self, dead=(), kept=()):
        return reckon(self.dependency, dict.fromkeys(range(10), 0), self.time, set(dead), set(kept), 0)


def test_each_message_is_counted_once_under_its_fate():
    story = Story(Fault(Answer.BUG, {0}))
    story.call(1, 0, 6, 1, 1, 2)
    story.call(30)
    ledger = story.ledger(dead={0, 2, 3}, kept={0, 1, 3, 4, 5})
    fates = ledger.handled, ledger.lost, ledger.healthy_dead, ledger.bad_dead, ledger.waiting, ledger.held
    assert fates == (3, 3, 1, 1, 1, 1)
    assert (ledger.out_of_order, ledger.duplicates, ledger.failed_calls, ledger.delay) == (1, 1, 1, 30)


def test_recovery_counts_from_the_end_of_a_fault_that_stood_in_the_keys_way():
    story = Story(Fault(Answer.REFUSED, {0, 1}, after=1, seconds=10))
    story.call(1, 1, 0)
    story.call(10, 0)
    story.call(13, 0, 5)
    assert (story.ledger().failed_calls, story.ledger().delay, story.ledger().recovery) == (2, 1, 2)
    story.call(14, 6)
    assert (story.ledger().delay, story.ledger().recovery) == (14, 2)


def test_a_fault_ends_when_it_is_mended_or_after_its_tries():
    story = Story(Fault(Answer.BUG, {0}, is_mended=True), Fault(Answer.BUG, {1}, tries=1))
    story.call(1000, 0, 0, 1, 1)
    story.dependency.mend()
    story.call(1000, 0)
    assert list(story.dependency.handled) == [1, 0]


@pytest.mark.parametrize(
    ("kept", "row"), [((), "| 1 | **9** | 0 | 0 | 0 |"), (range(10), "| **9** | 0 | 0 | 0 | ≥ 2 |")]
)
def test_a_table_marks_harms_and_invents_no_figure(kept, row):
    story = Story()
    story.call(2, 0)
    results = {(INCIDENTS[0].name, CONTENDERS[2].name): story.ledger(kept=kept)}
    *_, measured, missing = report.tables(results, INCIDENTS[:1], CONTENDERS[2:4]).splitlines()
    assert row in measured
    assert "| not run |" in missing


def test_the_page_shows_the_stored_results():
    assert report.PAGE.read_text() == report.page_with(report.load())
