"""Every test that asks for `broker` runs once on each broker."""

import pytest

from tests.scenarios.brokers.sqlite import SqliteHarness

HARNESSES = {"sqlite": SqliteHarness}


@pytest.fixture(params=HARNESSES)
def harness(request, tmp_path):
    # Not async, so that it can ask for a server's fixture.
    return HARNESSES[request.param](request, tmp_path)


@pytest.fixture
async def broker(harness):
    async with harness.opened():
        yield harness
