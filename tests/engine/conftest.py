import logging
from contextlib import ExitStack

import pytest

from redrive import App, Policy
from redrive.testing import Kit


async def do_nothing(body: bytes):
    pass


@pytest.fixture
def app():
    return App("app")


@pytest.fixture
def start(app):
    """Runs one consumer of "in", with these rules, and publishes a message for each of `keys`."""
    with ExitStack() as stack:

        def start(*rules, handler=do_nothing, keys="", partitions=1, members=1, seed=None, **options):
            app.consumer("in", policy=Policy(*rules), **options)(handler)
            kit = stack.enter_context(Kit(app, partitions=partitions, members=members, seed=seed))
            for number, key in enumerate(keys):
                kit.publish("in", number, key=key)
            return kit

        yield start


@pytest.fixture
def times():
    """When each try of a key began."""
    return lambda kit, key: [found.at for found in kit.tries if found.key == key.encode()]


@pytest.fixture
def trickle():
    """Publishes a healthy message at each interval, each with a key of its own."""

    def trickle(kit, interval, count, value=-1):
        for number in range(1, count + 1):
            kit.after(interval * number, lambda number=number: kit.publish("in", value, key=f"healthy-{number}"))

    return trickle


@pytest.fixture
def log(caplog):
    """Returns the lines so far, each with its level."""
    caplog.set_level(logging.DEBUG, "redrive")
    return lambda: [f"{line.levelname} {line.getMessage()}" for line in caplog.records if line.name == "redrive"]
