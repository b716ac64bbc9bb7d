"""Every test that asks for `shop` runs once on each broker, unless it is marked with some."""

import pytest

from redrive.testing.conformance.shop import Shop
from tests.scenarios import conftest as scenarios
from tests.scenarios.brokers.kafka import KafkaHarness


class KafkaLeftEmpty(KafkaHarness):
    async def run(self, app, *arguments, **options):
        """A member that closes while it is still joining stays in its group until its session ends.

        A replay would take it for a running consumer, and wait for the verdict of a trial.
        """
        result = await super().run(app, *arguments, **options)
        await self.until_no_consumer(app)
        return result


HARNESSES = scenarios.HARNESSES | {"kafka": KafkaLeftEmpty}


def on(*brokers):
    return pytest.mark.parametrize("harness", brokers, indirect=True)


def pytest_generate_tests(metafunc):
    chosen = any(mark.args[0] == "harness" for mark in metafunc.definition.iter_markers("parametrize"))
    if "harness" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("harness", HARNESSES, indirect=True)


@pytest.fixture
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


@pytest.fixture
async def broker(harness):
    async with harness.opened():
        yield harness


@pytest.fixture
def shop(broker):
    return Shop(broker)
