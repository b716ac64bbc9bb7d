"""Messages that kill or wedge real processes, under a supervisor and the default policy."""

import asyncio
import os
import signal
import time
from typing import Any

import pytest

from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key, first_times
from redrive.testing.conformance.needs import long_run, needs_order, needs_processes
from redrive.testing.conformance.processes import Processes
from redrive.testing.conformance.waiting import DEADLINE, until

MOST_RESTARTS = 8
KEYS = 100
key = among(KEYS)


async def hunt(
    broker: Harness, processes: Processes, killers: list[int], *, workers: int = 1, count: int = 1000, **behaviour: Any
) -> None:
    await broker.fill(app := broker.idle_app(), range(count), key=key)
    assert await processes.supervise(workers, 800, kill=killers, **behaviour) == 0

    letters = sorted((int(letter.body or b""), letter.failure.error_type) for letter in await broker.letters(app))
    assert letters == [(killer, "Crashed") for killer in killers]
    others = [number for number in range(count) if number not in killers]
    waiting = [
        number for killer in killers for number in range(killer + KEYS, count, KEYS) if broker.capabilities.parks
    ]
    free = [number for number in others if number not in waiting]
    assert by_key(first_times(processes.numbers("succeeded")), key) == by_key(free, key)
    deaths = len({entry.pid for entry in processes.entries("killing")})
    print(f"\n{broker.kind}: {deaths} restarts; {processes.lone_runs()} ran alone")
    assert deaths <= MOST_RESTARTS * len(killers)

    await DeadLetters(broker.client, app.consumers).discard(Filter(), by="ann")
    assert await processes.finish() == 0
    assert by_key(first_times(processes.numbers("succeeded")), key) == by_key(others, key)


@needs_processes
@needs_order
async def test_a_killer_is_found_though_it_kills_in_a_different_way_each_time(
    broker: Harness, processes: Processes
) -> None:
    ways = ["exit", "segfault", "out-of-memory", "blocked-loop"]
    await hunt(broker, processes, [420], ways=ways, timeout=1)


@long_run
@pytest.mark.parametrize("way", ["exit", "segfault", "out-of-memory", "blocked-loop", "kept-gil"])
@needs_processes
@needs_order
async def test_each_way_of_killing_is_found(broker: Harness, processes: Processes, way: str) -> None:
    await hunt(broker, processes, [420], ways=[way], timeout=1)


@long_run
@needs_processes
@needs_order
async def test_a_message_that_sticks_its_thread_is_found(broker: Harness, processes: Processes) -> None:
    """It is counted as stuck only while others succeed, so they keep coming."""
    await broker.fill(app := broker.idle_app(), range(1000), key=key)
    await processes.start("--workers=1", stick=[420], timeout=0.7)
    async with asyncio.timeout(DEADLINE):
        while not (letters := await broker.letters(app)):
            await broker.publish([1001], key="steady")
            await asyncio.sleep(0.2)
    assert [(letter.body, letter.failure.error_type) for letter in letters] == [(b"420", "Crashed")]
    deaths = len({entry.pid for entry in processes.entries("killing")})
    print(f"\n{broker.kind}: {deaths} restarts")
    assert deaths <= MOST_RESTARTS


@long_run
@pytest.mark.parametrize(
    ("killers", "workers"),
    [([7, 420, 933], 1), ([420], 4), ([7, 420, 933], 4)],
    ids=["three killers", "four workers", "both"],
)
@needs_processes
@needs_order
async def test_with_more_killers_or_workers(
    broker: Harness, processes: Processes, killers: list[int], workers: int
) -> None:
    await hunt(broker, processes, killers, workers=workers)


@long_run
@needs_processes
@needs_order
async def test_full_speed_returns_with_a_large_backlog(broker: Harness, processes: Processes) -> None:
    await hunt(broker, processes, [420], count=30_000, work=0.002)
    # About 300 of these are the killer's own key, which runs last and in order.
    assert processes.lone_runs() < 500


@long_run
@needs_processes
@needs_order
async def test_two_kills_from_outside_cost_little_speed(broker: Harness, processes: Processes) -> None:
    count, work = 4000, 0.25
    await broker.fill(app := broker.idle_app(), range(count), key=among(count))
    for _ in range(2):
        process = await processes.start(work=work)
        await until(lambda process=process: len(processes.numbers("succeeded", process)) >= 100)
        await processes.kill(process)

    process = await processes.start("--until-idle", work=work)
    await until(lambda: processes.numbers("began", process))
    began = time.monotonic()
    await until(lambda: len(set(processes.numbers("succeeded"))) == count)
    took, ideal = time.monotonic() - began, len(processes.numbers("succeeded", process)) * work / 64
    assert await processes.exit_status(process) == 0
    print(
        f"\n{broker.kind}: {processes.lone_runs()} ran alone; {took:.1f} s, against {ideal:.1f} s at full concurrency"
    )
    assert processes.lone_runs() <= 16
    assert await broker.letters(app) == []


@long_run
@needs_processes
@needs_order
async def test_kills_and_deploys_during_one_long_message_charge_it_nothing(
    broker: Harness, processes: Processes
) -> None:
    """Five kills in a row would look like its own doing. One kill and any number of deploys must not."""
    await broker.fill(app := broker.idle_app(), [0], key=key)
    for turn in range(6):
        supervisor = await processes.start("--workers=1", gated=[0], grace=0.2)
        await until(lambda turn=turn: len(processes.entries("began")) > turn + bool(turn))
        if not turn:
            os.kill(processes.entries("began")[0].pid, signal.SIGKILL)
            await until(lambda: len(processes.entries("began")) == 2)
        supervisor.terminate()
        assert await processes.exit_status(supervisor) == 0
    processes.open_gate()
    assert await processes.supervise(1) == 0
    assert [(entry.number, entry.attempt) for entry in processes.entries("succeeded")] == [(0, 1)]
    assert await broker.letters(app) == []
