"""The real engine keeps its promises through seeded schedules of faults."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.run import simulate


def reports(seeds, batches):
    return "\n".join(report for seed in seeds if (report := simulate(seed, batches=batches)[1]))


@pytest.mark.parametrize(
    ("first", "batches"), [*((first, False) for first in range(0, 300, 50)), (0, True), (50, True)]
)
def test_promises_hold(first, batches):
    assert not (found := reports(range(first, first + 50), batches)), found


@pytest.mark.soak
@pytest.mark.parametrize("first", range(0, 10_000, 250))
@pytest.mark.parametrize("batches", [False, True])
def test_promises_hold_at_length(first, batches):
    assert not (found := reports(range(first, first + 250), batches)), found


def test_a_seed_gives_the_same_trace_in_any_process():
    command = [sys.executable, "-m", "tests.simulation", "--seed", "5", "--schedules", "10", "--trace"]
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    traces = [simulate(seed)[0].trace() for seed in range(5, 15)]
    assert len(set(traces)) == 10
    assert all(trace in printed for trace in traces)
