"""Batch handlers, under the default policy."""

import asyncio
from itertools import takewhile

from redrive import BadMessage, Batch, BatchFailed
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import long_run, needs_order, needs_parking, needs_processes
from redrive.testing.conformance.processes import Processes
from redrive.testing.conformance.scenarios.quarantine import MOST_RESTARTS, hunt
from redrive.testing.conformance.waiting import DEADLINE, reports, until


@needs_order
async def test_batches_fill_from_a_single_key(broker: Harness) -> None:
    app, batches = broker.app(), []

    # The wait is so long that only a full batch can start in time.
    @app.consumer(broker.topic, batch=Batch(2500, wait=3600))
    async def store(numbers: list[int]) -> None:
        batches.append(numbers)

    await broker.run(app, range(5000), key=among(1))
    assert batches == [list(range(start, start + 2500)) for start in (0, 2500)]


@needs_parking
async def test_a_batch_loses_only_its_bad_rows_and_their_keys_wait(broker: Harness) -> None:
    app, stored, key, bad = broker.app(), [], among(100), (777, 1501)

    @app.consumer(broker.topic, batch=Batch(300))
    def store(numbers: list[int]) -> None:
        if any(number in bad for number in numbers):
            raise ValueError("a row breaks a constraint")
        stored.extend(numbers)

    await broker.run(app, range(2000), key=key)
    assert sorted(int(letter.body or 0) for letter in await broker.letters(app)) == list(bad)
    waiting = {number for first in bad for number in range(first, 2000, 100)}
    assert by_key(stored, key) == by_key((number for number in range(2000) if number not in waiting), key)


@needs_order
async def test_an_outage_costs_no_row_of_a_batch(broker: Harness) -> None:
    app, stored, key, mended = broker.app(), [], among(500), asyncio.Event()

    @app.consumer(broker.topic, batch=Batch(500))
    async def store(numbers: list[int]) -> None:
        if not mended.is_set():
            raise ConnectionRefusedError("the database is down")
        stored.extend(numbers)

    await broker.fill(app, range(1500), key=key)
    async with broker.running(app) as runtime:
        await until(lambda: reports(runtime, "the database is down"))
        mended.set()
        await broker.idle(runtime)
    assert by_key(stored, key) == by_key(range(1500), key)
    assert await broker.letters(app) == []


@needs_order
async def test_a_bad_release_sets_the_brake_off_and_costs_no_row_of_a_batch(broker: Harness) -> None:
    app, stored, key, mended = broker.app(), [], among(300), asyncio.Event()

    @app.consumer(broker.topic, batch=Batch(200))
    async def store(numbers: list[int]) -> None:
        if not mended.is_set():
            raise KeyError("a column was renamed")
        stored.extend(numbers)

    await broker.fill(app, range(600), key=key)
    async with broker.running(app) as runtime:
        await until(lambda: any("has its brake on" in reason for reason in runtime.not_ready()))
        mended.set()
        await broker.idle(runtime)
    assert by_key(stored, key) == by_key(range(600), key)
    assert await broker.letters(app) == []


@needs_parking
async def test_a_named_row_keeps_its_place_through_a_replay(broker: Harness) -> None:
    app, stored, bad = broker.app(), [], {30}

    @app.consumer(broker.topic, batch=Batch(50))
    async def store(numbers: list[int]) -> None:
        good = list(takewhile(lambda number: number not in bad, numbers))
        stored.extend(good)
        if good != numbers:
            raise BatchFailed({len(good): BadMessage("refused")})

    await broker.run(app, range(100), key="a")
    assert stored == list(range(30))
    bad.clear()
    await DeadLetters(broker.client, app.consumers).replay(Filter(), by="ann")
    await broker.run(app, range(100, 120), key="a")
    assert stored == list(range(120))


@needs_order
async def test_a_row_that_times_its_batch_out_holds_up_no_other_key(broker: Harness) -> None:
    app, stored, mended = broker.app(), [], asyncio.Event()

    @app.consumer(broker.topic, batch=Batch(8), timeout=0.1)
    async def store(numbers: list[int]) -> None:
        if 5 in numbers:
            await mended.wait()
        stored.extend(numbers)

    await broker.fill(app, range(16), key=among(16))
    async with broker.running(app) as runtime:
        await until(lambda: len(stored) == 15)
        mended.set()
        await broker.idle(runtime)
    assert sorted(stored) == list(range(16))
    assert await broker.letters(app) == []


@long_run
@needs_processes
@needs_order
async def test_a_row_that_kills_the_process_is_found_in_a_batch(broker: Harness, processes: Processes) -> None:
    await hunt(broker, processes, [420], batch=1000)


@long_run
@needs_processes
@needs_order
async def test_a_row_that_sticks_its_thread_is_found_in_a_batch(broker: Harness, processes: Processes) -> None:
    """The batch has more messages than Kafka's commit metadata can hold counts for."""
    await broker.fill(app := broker.idle_app(), range(2000), key=among(2000))
    await processes.start("--workers=1", stick=[420], timeout=0.7, batch=2000)
    async with asyncio.timeout(DEADLINE):
        while not (letters := await broker.letters(app)):
            await broker.publish([2001], key="steady")
            await asyncio.sleep(0.2)
    assert [(letter.body, letter.failure.error_type) for letter in letters] == [(b"420", "Crashed")]
    assert len({entry.pid for entry in processes.entries("killing")}) <= MOST_RESTARTS
    await until(lambda: set(processes.numbers("succeeded")) >= set(range(2000)) - {420})
