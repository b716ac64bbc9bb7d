import os
import uuid
from contextlib import AsyncExitStack

import pytest

from tests.services.missions.rig import DELAY, TOKEN, MapBoxStub, Rig


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith(("MAPBOX", "MP_MESSAGING", "QUARKUS", "KAFKA_BOOTSTRAP", "REDRIVE_BROKER")):
            monkeypatch.delenv(name)


@pytest.fixture
async def mapbox():
    async with MapBoxStub().serving() as stub:
        yield stub


@pytest.fixture
def configure(monkeypatch, mapbox):
    def configure(**variables):
        defaults = {"MAPBOX_URL": mapbox.url, "MAPBOX_TOKEN": TOKEN, f"{DELAY}_DELAY": 10, f"{DELAY}_MAX_DELAY": 20}
        for name, value in (defaults | variables).items():
            monkeypatch.setenv(name, str(value))

    return configure


@pytest.fixture
def make(configure):
    """Use as `async with make().runtime`, or through `start`."""

    def make(store="sqlite:///missions.db", broker=None, **variables):
        configure(**variables)
        return Rig(store, broker)

    return make


@pytest.fixture
async def start(make):
    async with AsyncExitStack() as stack:

        async def start(*arguments, **variables):
            rig = make(*arguments, **variables)
            await stack.enter_async_context(rig.runtime)
            return rig

        yield start


@pytest.fixture
async def rig(start):
    return await start()


@pytest.fixture
def cache_url(infinispan_url):
    return f"{infinispan_url}/missions-{uuid.uuid4().hex}"
