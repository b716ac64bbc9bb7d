"""Failed messages reach their own consumer's destinations, or are held until they can."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any
from unittest.mock import patch

import pytest

from redrive import DeadLetter, Invalid, Message, Policy, RetryLater, Rule
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import reports, until


@needs_order
async def test_one_apps_failures_are_not_seen_by_another_on_the_same_topic(broker: Harness) -> None:
    billing, shipping, billed, shipped = broker.app(), broker.app("shipping"), [], []

    @billing.consumer(broker.topic, policy=Policy(Rule(ValueError, RetryLater(2, 0.05), DeadLetter())))
    async def bill(number: int) -> None:
        billed.append(number)
        if number == 3:
            raise ValueError

    @shipping.consumer(broker.topic)
    async def ship(number: int) -> None:
        shipped.append(number)

    await broker.declare(shipping)
    await broker.run(billing, range(5), key="k")
    await broker.run(shipping)
    assert (sorted(billed), shipped) == ([0, 1, 2, 3, 3, 3, 4], [0, 1, 2, 3, 4])
    assert ([letter.body for letter in await broker.letters(billing)], await broker.letters(shipping)) == ([b"3"], [])


async def test_destinations_can_be_renamed(broker: Harness) -> None:
    app, attempts = broker.app(), []
    names: dict[str, Any] = {route: f"{broker.topic}-our-{route}" for route in ("retry", "invalid", "error")}

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, RetryLater(1, 0.05), DeadLetter())), **names)
    async def handle(number: int, message: Message) -> None:
        attempts.append(message.attempt)
        raise ValueError

    await broker.run(app, [b"1", b"{"])
    assert attempts == [1, 2]
    assert {letter.kind: letter.body for letter in await broker.letters(app)} == {"error": b"1", "invalid": b"{"}
    assert broker.stored_size(names["error"]) and broker.stored_size(names["invalid"])


@pytest.mark.parametrize(
    ("route", "step"), [("error", DeadLetter()), ("invalid", Invalid()), ("retry", RetryLater(1, 0.05))]
)
@needs_order
async def test_a_refused_copy_holds_the_original_and_readiness_says_why(
    broker: Harness, route: str, step: DeadLetter | Invalid | RetryLater
) -> None:
    app, tries, refusing = broker.app(), [], asyncio.Event()
    destination = f"{broker.topic}.{broker.group}.{route}"

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, step)))
    async def handle(number: int) -> None:
        await refusing.wait()
        tries.append(number)
        if number == 0 and len(tries) <= 2:
            raise ValueError

    await broker.fill(app, [0, 1], key="k")
    async with AsyncExitStack() as refusal, broker.running(app) as runtime:
        await refusal.enter_async_context(broker.refusing(destination))
        feed = runtime.engines[0].feed
        with patch.object(feed, "forward", wraps=feed.forward) as forward:
            refusing.set()
            await until(lambda: reports(runtime, destination))
            before = time.process_time()
            await until(lambda: forward.call_count >= 3)
        assert forward.call_count <= 4 and time.process_time() - before < 0.5, "It is looping."
        assert tries == [0]

    # The original was not settled, so it comes again; and this time the refusal ends while the app runs.
    refusing.clear()
    async with broker.running(app) as runtime:
        async with broker.refusing(destination):
            refusing.set()
            await until(lambda: reports(runtime, destination))
        await broker.idle(runtime)
        await until(lambda: not runtime.problems())
    await broker.go_past_letters(app)
    letters = [(letter.kind, letter.body) for letter in await broker.letters(app)]
    assert (sorted(tries), letters) == (([0, 0, 0, 1], []) if route == "retry" else ([0, 0, 1], [(route, b"0")]))
