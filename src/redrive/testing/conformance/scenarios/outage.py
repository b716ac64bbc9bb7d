"""Dependencies that fail, under the default policy unless a test says otherwise."""

import asyncio
import random
import time

from redrive import Backoff, Breaker, Guard, Pause, Policy, Retry, Rule, Unavailable
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import reports, until


def most_probes(seconds: float) -> float:
    """The default wait between probes doubles from 0.1 s to 5 s; jitter takes up to a tenth off the longest."""
    return 7 + seconds / 4.5


@needs_order
async def test_an_outage_pauses_consumption_and_costs_no_message(broker: Harness, soak: bool) -> None:
    app, handled, calls, key = broker.app(), [], [], among(200)
    mended_at = None

    @app.consumer(broker.topic)
    async def handle(number: int) -> None:
        calls.append(time.monotonic())
        await asyncio.sleep(0.002)
        if len(handled) >= 300 and mended_at is None:
            raise ConnectionRefusedError("payments is down")
        handled.append(number)

    await broker.fill(app, range(2000), key=key)
    async with broker.running(app) as runtime:
        await until(lambda: reports(runtime, "payments is down"))
        before, began = len(calls), time.monotonic()
        await until(lambda: calls[-1] > began + (60 if soak else 1.2))
        probes, seconds = len(calls) - before, time.monotonic() - began
        assert probes <= most_probes(seconds)
        assert runtime.problems() and not runtime.not_ready() and not runtime.not_live()

        mended_at = time.monotonic()
        await until(lambda: len(handled) > 300)
        print(
            f"\n{broker.kind}: {probes} probes in {seconds:.0f} s; working {time.monotonic() - mended_at:.1f} s after"
        )
        await broker.idle(runtime)
        assert not runtime.problems()
    assert by_key(handled, key) == by_key(range(2000), key)
    assert await broker.letters(app) == []


@needs_order
async def test_calls_that_fail_at_random_cost_no_message(broker: Harness) -> None:
    app, handled, chance, key = broker.app(), [], random.Random(1), among(500)
    failures_left = chance.choices([0, 1, 2, 3], weights=[70, 21, 6, 3], k=1000)

    @app.consumer(broker.topic)
    async def handle(number: int) -> None:
        await asyncio.sleep(0.002)
        if failures_left[number]:
            failures_left[number] -= 1
            raise ConnectionResetError
        handled.append(number)

    await broker.run(app, range(1000), key=key)
    assert by_key(handled, key) == by_key(range(1000), key)
    assert await broker.letters(app) == []


@needs_order
async def test_a_breaker_that_opens_and_closes_ten_times_loses_nothing_that_was_fetched(broker: Harness) -> None:
    app, handled, key = broker.app(), [], among(40)
    payments = Guard(f"{broker.topic}-payments", breaker=Breaker(minimum_calls=3, last_calls=4, open_for=0.1))
    allowance = 0

    @payments
    async def charge(number: int) -> None:
        nonlocal allowance
        if not allowance:
            raise ConnectionRefusedError
        allowance -= 1
        handled.append(number)

    @app.consumer(broker.topic, policy=Policy(Rule(Unavailable, Pause(Backoff(0.01)), Retry(20, 0.01))))
    async def handle(number: int) -> None:
        await charge(number)

    await broker.fill(app, range(200), key=key)
    async with broker.running(app) as runtime:
        for turn in range(1, 11):
            await until(lambda: payments.snapshot().state == "open")
            allowance = 20
            await until(lambda turn=turn: len(handled) == 20 * turn)
        await broker.idle(runtime)
    assert by_key(handled, key) == by_key(range(200), key)
    assert await broker.letters(app) == []
