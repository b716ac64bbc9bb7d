"""Every broker passes the conformance suite. Choose with `-k`, as in `-k "kafka and membership"`."""

import pytest

from redrive.testing.conformance import suite
from tests.scenarios.brokers.rabbitmq import PartitionedRabbitHarness
from tests.scenarios.conftest import HARNESSES

for name, harness in HARNESSES.items():
    globals()[f"Test{name.title()}"] = suite(harness)
    globals()[f"Test{name.title()}Soak"] = pytest.mark.soak(pytest.mark.timeout(900)(suite(harness, soak=True)))

TestPartitionedRabbitmq = pytest.mark.soak(suite(PartitionedRabbitHarness))
