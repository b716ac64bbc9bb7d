"""Kills and hangs cost healthy messages nothing, and the message that causes them still ends."""

import pytest

from tests.simulation.crashes import CHECKERS


@pytest.mark.parametrize(
    "seeds", [pytest.param(range(6), id="few"), pytest.param(range(6, 100), id="many", marks=pytest.mark.soak)]
)
@pytest.mark.parametrize("check", CHECKERS)
def test_promises_hold(check, seeds):
    assert not [f"Seed {seed}: {breach}" for seed in seeds for breach in check(seed)]
