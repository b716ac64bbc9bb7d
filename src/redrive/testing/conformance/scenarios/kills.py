"""Real processes and real signals, under the default policy."""

import time

import pytest

from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key, first_times
from redrive.testing.conformance.needs import needs_order, needs_processes
from redrive.testing.conformance.processes import Processes
from redrive.testing.conformance.waiting import until


@pytest.mark.parametrize("trouble", ["hang", "fail"])
@needs_processes
async def test_an_unfinished_message_comes_again_though_later_ones_succeeded(
    broker: Harness, processes: Processes, trouble: str
) -> None:
    # With no order kept between them, all ten still share one partition.
    await broker.fill(broker.idle_app(order=None), range(10), key="k")
    process = await processes.start(unordered=True, flush=[10], **{trouble: [0]})
    await until(lambda: len(processes.numbers("succeeded")) == 9)
    # Once this one has succeeded, the adapter has committed all that it ever would.
    await broker.publish([10], key="k")
    await until(lambda: 10 in processes.numbers("succeeded"))
    await processes.kill(process)

    assert await processes.finish(unordered=True) == 0
    assert set(processes.numbers("succeeded")) == set(range(11))


@needs_processes
@needs_order
async def test_repeated_kills_lose_nothing_and_blame_no_message(
    broker: Harness, processes: Processes, soak: bool
) -> None:
    kills = 20 if soak else 3
    key, delays, count = among(100), [], 0
    await broker.declare(app := broker.idle_app())
    for _ in range(kills):
        await broker.publish(range(count, count + 600), key=key)
        count += 600
        started = time.monotonic()
        # One is sure to be unfinished at the kill, with later ones of its key behind it.
        process = await processes.start(work=0.01, fail=[count - 600])
        await until(lambda process=process: processes.numbers("succeeded", process))
        delays.append(time.monotonic() - started)
        await until(lambda count=count: len(set(processes.numbers("succeeded"))) >= count - 300)
        await processes.kill(process)

    assert await processes.finish() == 0
    succeeded = processes.numbers("succeeded")
    assert by_key(first_times(succeeded), key) == by_key(range(count), key)
    assert await broker.letters(app) == []
    print(
        f"\n{broker.kind}: working again within {max(delays[1:]):.1f} s of a restart; "
        f"{(len(succeeded) - count) / kills:.0f} duplicates a kill"
    )


@needs_processes
@needs_order
async def test_sigterm_settles_what_finishes_and_returns_the_rest_with_no_try_spent(
    broker: Harness, processes: Processes
) -> None:
    finishing, hanging, failing = 0, 1, 2
    await broker.fill(broker.idle_app(), range(8), key=among(4))
    first = await processes.start(until_stopping=[finishing], hang=[hanging], fail=[failing], grace=3)
    await until(lambda: set(processes.numbers("began")) == {0, 1, 2, 3, 7} and len(processes.numbers("succeeded")) == 2)
    first.terminate()
    assert await processes.exit_status(first) == 0
    assert finishing in processes.numbers("succeeded", first)

    second = await processes.start("--until-idle")
    assert await processes.exit_status(second) == 0
    assert sorted(processes.numbers("succeeded")) == list(range(8))
    attempts = {entry.number: entry.attempt for entry in processes.entries("began", second)}
    failures = len(processes.entries("failed")) if broker.capabilities.keeps_tries else 0
    assert (attempts.pop(hanging), attempts.pop(failing)) == (1, 1 + failures)
    assert set(attempts.values()) == {1}
