"""The harness must not flatter anyone: it refuses a miscounted run, and waives a bound only near the ceiling."""

import importlib.util
from contextlib import contextmanager, nullcontext

import pytest

from benchmarks.batches.stages import check_rows
from benchmarks.harness import Contender, Meter, Row, Target
from benchmarks.harness.data import decode_order, in_batches, orders
from benchmarks.harness.discovery import load_suite, suite_names
from benchmarks.harness.runner import run_rows

HERE = "tests.benchmarks.contenders"


def run(*contenders, targets=(), verify=None, repeats=1, **options):
    row = Row("row", "A row", lambda quick: nullcontext({"count": 100}), contenders, targets, verify=verify)
    return next(run_rows([("suite", row)], quick=False, repeats=repeats, **options))


def test_a_row_gives_each_contenders_figures_and_each_targets_verdict():
    small, large = (Contender(name, f"{HERE}:counting", {"mark": mark}) for name, mark in (("small", 2), ("large", 8)))
    targets = [Target("large", "small", at_least=bound, figure="mark") for bound in (4, 5)]
    result = run(small, large, targets=targets)
    assert [run.done for runs in result.runs.values() for run in runs] == [100, 100]
    assert [(verdict.value, verdict.met) for verdict in result.verdicts] == [(4, True), (4, False)]


def test_rounds_take_turns_to_start_and_are_reported_after_each_run_with_their_spread():
    order, saved, marks = [], [], {"a": iter([2, 12, 3]), "b": iter([1, 2, 3])}

    def verify(job, measurement):
        order.append(job["name"])
        measurement.figures["mark"] = next(marks[job["name"]])

    contenders = [Contender(name, f"{HERE}:counting", {"mark": 0, "name": name}) for name in "ab"]
    targets = [Target("a", "b", figure="mark")]
    result = run(*contenders, targets=targets, verify=verify, repeats=3, after_run=saved.append)
    assert "".join(order) == "abbaab"
    assert [sum(map(len, so_far.runs.values())) for so_far in saved] == [1, 2, 3, 4, 5, 6]
    assert [(verdict.value, verdict.spread) for verdict in result.verdicts] == [(1.5, (1, 6))]


def test_neighbouring_rows_share_the_data_that_they_prepare_alike():
    events = []

    @contextmanager
    def prepare(quick):
        events.append("filled")
        yield {"count": 100, "mark": 0}
        events.append("removed")

    rows = [("suite", Row(name, "A row", prepare, [Contender("a", f"{HERE}:counting")])) for name in ("one", "two")]
    events.extend(result.row for result in run_rows(rows, quick=False, repeats=1))
    assert events == ["filled", "one", "two", "removed"]


def test_the_best_peer_is_the_quickest_and_is_unknown_while_one_has_no_figure():
    figures = {"ours": {"rate": 1, "peak_mb": 6}, "slow": {"rate": 2, "peak_mb": 9}, "quick": {"rate": 3, "peak_mb": 2}}
    assert Target("ours", ("slow", "quick"), figure="peak_mb").against_quickest(figures).value(figures) == 3
    assert Target("ours", ("slow", "failed")).against_quickest(figures).value(figures) is None


@pytest.mark.parametrize(
    ("committed", "counted", "text"),
    [({1, 2, 3, 4}, 2, "1 committed messages are neither"), ({1, 2, 3}, 3, "table holds 2"), (set(), 2, "No offset")],
)
def test_a_batch_run_that_lost_or_miscounted_rows_is_refused(committed, counted, text):
    check_rows({1, 2, 3}, stored={1, 2}, set_aside={3}, counted=2)
    with pytest.raises(RuntimeError, match=text):
        check_rows(committed, stored={1, 2}, set_aside={3}, counted=counted)


def test_a_run_that_fails_or_cannot_be_verified_has_no_figure():
    def verify(job, measurement):
        raise RuntimeError("some are missing")

    result = run(Contender("a", f"{HERE}:counting", {"mark": 1}), Contender("b", f"{HERE}:failing"), verify=verify)
    assert result.medians == {}
    assert "some are missing" in result.failures["a"]
    assert "out of order" in result.failures["b"]


def test_more_operations_than_there_were_to_do_are_refused():
    meter = Meter(10, 5, 0)
    meter.tick()
    meter.tick(10)
    with pytest.raises(RuntimeError, match="only 10 to do"):
        meter.measurement()


@pytest.mark.parametrize(("ours", "peer", "waived"), [(95, 80, True), (95, 79, False), (79, 95, False)])
def test_a_bound_is_waived_only_where_both_are_near_the_ceiling(ours, peer, waived):
    figures = {"ours": {"rate": ours}, "peer": {"rate": peer}, "bare": {"rate": 100}}
    assert Target("ours", "peer", at_least=2, ceiling="bare").is_waived(figures) is waived
    assert not Target("ours", "peer", at_least=2).is_waived(figures)


@pytest.mark.parametrize("size", [100, 10_000, 900_000])
def test_bodies_have_the_size_that_their_row_states(size):
    records = list(orders(50, size=size))
    assert all(0.9 * size <= len(body) <= 1.1 * size for _, body in records)
    assert [decode_order(body).number for batch in in_batches(records, 20) for _, body in batch] == list(range(50))


@pytest.mark.parametrize("name", suite_names())
def test_every_contender_names_a_module_that_exists(name):
    modules = {one.entry.partition(":")[0] for row in load_suite(name).rows for one in row.contenders}
    assert modules
    assert [module for module in modules if not importlib.util.find_spec(module)] == []
