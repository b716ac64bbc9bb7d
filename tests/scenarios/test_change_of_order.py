"""A consumer that gives its order up, on the in-memory broker. Each real broker has such a test of its own."""

import pytest

from redrive.testing.conformance.bank import Bank
from tests.scenarios.brokers.memory import MemoryHarness


@pytest.fixture
def harness(request, tmp_path):
    return MemoryHarness(request, tmp_path)


async def test_with_no_order_what_was_parked_runs_at_once(broker):
    bank = Bank(broker, 0)
    await broker.run(bank.app, range(3), key="a")
    await bank.until_parked(2)
    await broker.run(bank.member(order=None), [3], key="a")
    assert sorted(bank.handled) == [1, 2, 3]
    await bank.until_lots_are_empty()
