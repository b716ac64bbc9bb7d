"""Dependencies that fail under a plain handler, with the default policy."""

import threading

from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among
from redrive.testing.conformance.waiting import DEADLINE, until

THREADS = 64


async def test_a_dependency_that_hangs_every_thread_makes_no_dead_letter(broker: Harness) -> None:
    app, handled, mended = broker.app(), set(), threading.Event()

    @app.consumer(broker.topic, timeout=0.1)
    def handle(number: int) -> None:
        mended.wait()
        handled.add(number)

    await broker.fill(app, range(20), key=among(20))
    try:
        # A message that was counted as stuck in the first three runs would be dead-lettered in the fourth.
        for _ in range(4):
            async with broker.running(app) as runtime:
                await until(runtime.not_live)
    finally:
        mended.set()
    await broker.run(app)
    assert handled == set(range(20))
    assert await broker.letters(app) == []


async def test_connections_that_are_dropped_go_with_their_threads(broker: Harness) -> None:
    app, handled, local = broker.app(), set(), threading.local()
    connected: list[threading.Thread] = []
    all_connected, dropped = threading.Barrier(THREADS), threading.Event()

    @app.consumer(broker.topic)
    def handle(number: int) -> None:
        if number < THREADS:
            local.is_stale = True
            connected.append(threading.current_thread())
            all_connected.wait(DEADLINE)
        elif dropped.is_set() and getattr(local, "is_stale", False):
            raise ConnectionResetError("the server closed the connection")
        handled.add(number)

    await broker.fill(app, range(THREADS), key=among(THREADS))
    async with broker.running(app) as runtime:
        await until(lambda: len(handled) == THREADS)
        await broker.idle(runtime)
        dropped.set()
        await broker.publish([THREADS])
        await until(lambda: THREADS in handled)
        # One message was enough, so no other has to find out about each of the idle threads.
        await until(lambda: sum(thread.is_alive() for thread in connected) < THREADS / 2)
    assert await broker.letters(app) == []
