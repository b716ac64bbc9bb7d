"""Control of an app's processes through the store, with nothing else in common between them and the operator."""

import asyncio
import time
from asyncio.subprocess import Process

from redrive.control.fleet import Fleet
from redrive.control.outcome import Outcome
from redrive.control.protocol import Answer, Request
from redrive.deadletters import DeadLetters
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import long_run, needs_processes
from redrive.testing.conformance.processes import Processes
from redrive.testing.conformance.waiting import DEADLINE, until

_MESSAGES = 40


async def pause_and_restart(broker: Harness, processes: Processes, size: int) -> None:
    """One pause stops `size` processes, and as many that start after all of those have gone."""
    await broker.declare(app := broker.idle_app(order=None))
    fleet = Fleet(app.name, app.consumers, broker.client)

    async def start_all() -> list[Process]:
        return [await processes.start(unordered=True) for _ in range(size)]

    async def until_listed(started: list[Process], fetched: int = 0) -> None:
        """Waits until these are the processes that run, and they have fetched that many messages between them."""
        async with asyncio.timeout(DEADLINE + 5 * size):
            while True:
                running: list[Answer] = [it for it in (await fleet.look()).answers if it.phase == "running"]
                in_hand = sum(state.fetched for answer in running for state in answer.consumers)
                assert processes.numbers("began") == []
                if {answer.pid for answer in running} == {each.pid for each in started} and in_hand >= fetched:
                    return
                await asyncio.sleep(0.3)

    async def order(request: Request) -> Outcome:
        began, outcome = time.monotonic(), await fleet.order(request)
        print(f"{request.action} of {size} processes took {time.monotonic() - began:.2f} s: {outcome}")
        return outcome

    await until_listed(first := await start_all())
    name = app.consumers[0].name
    assert await order(Request("pause", by="ann", reason="migration")) == Outcome(
        [f"{name} is paused in {size} processes"], []
    )
    await broker.publish(range(_MESSAGES))
    await until_listed(first, _MESSAGES)

    for process in first:
        process.terminate()
    assert [await processes.exit_status(process) for process in first] == [0] * size
    await until_listed(await start_all(), _MESSAGES)

    assert await order(Request("resume", by="bob")) == Outcome([f"{name} is resumed in {size} processes"], [])
    await until(lambda: len(set(processes.numbers("succeeded"))) >= _MESSAGES)
    trail = [entry.action async for entry in DeadLetters(broker.client, app.consumers).audit()]
    assert [(it.verb, it.by, it.reason) for it in trail] == [("pause", "ann", "migration"), ("resume", "bob", "")]


@needs_processes
async def test_one_pause_stops_every_process_and_outlasts_their_restart(broker: Harness, processes: Processes) -> None:
    await pause_and_restart(broker, processes, 2)


@long_run
@needs_processes
async def test_one_pause_stops_thirty_processes_and_outlasts_their_restart(
    broker: Harness, processes: Processes
) -> None:
    await pause_and_restart(broker, processes, 30)
