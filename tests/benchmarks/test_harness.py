"""The harness must not flatter anyone: it refuses a miscounted run, and waives a bound only near the ceiling."""

import importlib.util
from contextlib import nullcontext

import pytest

from benchmarks.harness import Contender, Meter, Row, Target
from benchmarks.harness.data import decode_order, in_batches, orders
from benchmarks.harness.discovery import load_suite, suite_names
from benchmarks.harness.runner import run_row

HERE = "tests.benchmarks.contenders"


def run(*contenders, targets=(), verify=None):
    row = Row("row", "A row", lambda quick: nullcontext({"count": 100}), contenders, targets, verify=verify)
    return run_row("suite", row, quick=False, repeats=1)


def test_a_row_gives_each_contenders_figures_and_each_targets_verdict():
    small, large = (Contender(name, f"{HERE}:counting", {"mark": mark}) for name, mark in (("small", 2), ("large", 8)))
    targets = [Target("large", "small", at_least=bound, figure="mark") for bound in (4, 5)]
    result = run(small, large, targets=targets)
    assert [run.done for runs in result.runs.values() for run in runs] == [100, 100]
    assert [(verdict.value, verdict.met) for verdict in result.verdicts] == [(4, True), (4, False)]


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
