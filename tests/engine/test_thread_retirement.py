"""What a plain handler keeps on its thread goes when the thread fails like an outage, and not otherwise."""

import asyncio
import gc
import threading
import weakref

import pytest

from redrive.engine.threads import Threads
from redrive.testing.conformance.waiting import until


class Connection:
    """Like Django's, it is part of a cycle."""

    def __init__(self):
        self.itself = self


@pytest.fixture
async def pool():
    """Threads that raise the error type that they are given, and the connections of theirs that are open."""
    local, connections = threading.local(), weakref.WeakSet()

    def call(error):
        if not hasattr(local, "connection"):
            local.connection = Connection()
            connections.add(local.connection)
        if error:
            raise error
        return threading.current_thread()

    gc.disable()
    yield (threads := Threads(call, "in")), connections
    threads.close()
    gc.enable()


async def test_a_bug_keeps_its_thread(pool):
    threads, _ = pool
    first, _, second = [(await threads.submit(error))[0] for error in (None, KeyError, None)]
    assert first is second


async def test_a_retired_threads_connection_is_closed(pool):
    threads, connections = pool
    await threads.submit(None)
    assert len(connections) == 1
    await threads.submit(ConnectionError)
    await until(lambda: not connections)


async def test_no_job_is_lost_while_threads_come_and_go(pool):
    threads, _ = pool
    for _ in range(300):
        errors = [None, ConnectionError, None] * 5
        outcomes = await asyncio.gather(*map(threads.submit, errors))
        assert [error and type(error) for _, error in outcomes] == errors
        await asyncio.sleep(0.001)
