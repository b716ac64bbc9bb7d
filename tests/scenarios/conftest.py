"""Every test that asks for `broker` runs once on each broker."""

import pytest

from tests.scenarios.brokers.kafka import KafkaHarness
from tests.scenarios.brokers.memory import MemoryHarness
from tests.scenarios.brokers.rabbitmq import RabbitHarness
from tests.scenarios.brokers.sqlite import SqliteHarness
from tests.scenarios.processes import Processes

HARNESSES = {"memory": MemoryHarness, "sqlite": SqliteHarness, "kafka": KafkaHarness, "rabbitmq": RabbitHarness}


def pytest_generate_tests(metafunc):
    if "harness" in metafunc.fixturenames:
        needs_processes = "processes" in metafunc.fixturenames
        names = [name for name, harness in HARNESSES.items() if harness.spans_processes or not needs_processes]
        metafunc.parametrize("harness", names, indirect=True)


@pytest.fixture
def harness(request, tmp_path):
    # Not async, so that it can ask for a server's fixture.
    return HARNESSES[request.param](request, tmp_path)


@pytest.fixture
async def broker(harness):
    async with harness.opened():
        yield harness


@pytest.fixture
async def processes(broker, tmp_path):
    processes = Processes(broker, tmp_path)
    yield processes
    await processes.close()
