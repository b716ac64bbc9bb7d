"""A service that says when to come back is not called sooner, on any broker."""

import time

import pytest

from redrive import App, Backoff, Message, Policy, RetryLater, Rule, Unavailable
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import ROUNDING, until

ASKED = 2.0


def limited_app(broker: Harness, tries: list[tuple[float, object]], delay: float) -> App:
    app = broker.app()

    @app.consumer(broker.topic, policy=Policy(Rule(Unavailable, RetryLater(2, Backoff(delay)))))
    async def handle(number: int, message: Message) -> None:
        tries.append((time.time(), list(message.headers)))
        if message.attempt == 1:
            raise Unavailable("Too many requests", retry_after=ASKED)

    return app


@pytest.mark.parametrize("delay", [0, 0.05])
async def test_retry_later_waits_as_long_as_the_error_asks(broker: Harness, delay: float) -> None:
    tries = []
    await broker.run(limited_app(broker, tries, delay), [1])
    (first, headers), (second, headers_on_retry) = tries
    assert second - first >= ASKED - ROUNDING
    assert headers_on_retry == headers


async def test_the_wait_outlives_a_restart(broker: Harness) -> None:
    tries = []
    app = limited_app(broker, tries, 0.05)
    await broker.fill(app, [1])
    async with broker.running(app):
        await until(lambda: tries)
    await broker.run(app)
    (first, _), (second, _) = tries
    assert second - first >= ASKED - ROUNDING
