import asyncio
import inspect
import time

import pytest

from redrive.clock import Clock
from redrive.testing.loop import VirtualLoop


class Hand:
    """A clock that moves only when it is told to."""

    def __init__(self):
        self.time = 0.0
        self.clock = Clock(now=lambda: self.time)


@pytest.fixture
def hand():
    return Hand()


@pytest.fixture
def virtually():
    """Runs a coroutine on a new loop whose time jumps from timer to timer."""

    def run(coroutine):
        loop = VirtualLoop(lambda: 0, 10)
        try:
            task = loop.create_task(coroutine)
            loop.run_until(task.done, 1e6)
            return task.result()
        finally:
            loop.close()

    return run


@pytest.fixture(params=["sync", "async"])
def through(request):
    """Calls a plain function through a guard's decorator, as a sync and as an async function."""

    def call(decorator, function):
        if request.param == "sync":
            return decorator(function)()

        async def awaited():
            return function()

        guarded = decorator(awaited)
        assert inspect.iscoroutinefunction(guarded)
        return asyncio.run(guarded())

    return call


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    return wait
