"""Handlers that publish, hang, stick or compute for a long time."""

import asyncio
import re
import threading
import time

import pytest

from redrive import App, DeadLetter, Message, Policy, Retry, Rule, TimedOut, TooLarge
from redrive.telemetry.events import Noted, ProblemBegan
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import DEADLINE, until


@pytest.mark.parametrize("style", ["async", "plain"])
@needs_order
async def test_what_a_handler_publishes_arrives_in_key_order(broker: Harness, style: str) -> None:
    app, receipts, key, received = broker.app(), f"{broker.topic}-receipts", among(10), []

    async def relay(number: int, message: Message) -> None:
        await asyncio.sleep(number % 3 / 200)  # Uneven, so that only the key's lane keeps them in order.
        await app.publish(receipts, number, key=message.key)

    def relay_on_a_thread(number: int, message: Message) -> None:
        assert threading.current_thread() is not threading.main_thread()
        time.sleep(number % 3 / 200)
        app.publish_sync(receipts, number, key=message.key)

    app.consumer(broker.topic)(relay if style == "async" else relay_on_a_thread)

    @app.consumer(receipts)
    async def receive(number: int) -> None:
        received.append(number)

    await broker.run(app, range(100), key=key)
    assert by_key(received, key) == by_key(range(100), key)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("awaited", [True, False])
async def test_a_message_is_not_settled_until_what_it_published_is_confirmed(broker: Harness, awaited: bool) -> None:
    app, mail, receipts = broker.app(), broker.app("mail"), f"{broker.topic}-receipts"
    attempts, received = [], []

    @app.consumer(broker.topic, policy=Policy(Rule(Exception, Retry(None, 0.1))))
    async def relay(number: int, message: Message) -> None:
        attempts.append(message.attempt)
        confirmation = app.publish(receipts, number)
        if awaited:
            await confirmation

    @mail.consumer(receipts)
    async def receive(number: int) -> None:
        received.append(number)

    await broker.declare(mail)
    async with broker.running(app) as runtime:
        async with broker.refusing(receipts):
            await broker.publish([7])
            await until(lambda: len(attempts) >= 2 and runtime.held())
        await broker.idle(runtime)
    await broker.run(mail)
    assert received == [7]


async def test_a_message_over_the_brokers_limit_is_refused_to_its_publisher(broker: Harness) -> None:
    await broker.declare(broker.idle_app())
    with pytest.raises(TooLarge):
        await broker.publish([b"x" * (broker.largest_body + 1000)])
    await broker.publish([1])


@needs_order
async def test_a_handler_that_never_returns_is_routed_by_its_time_out(broker: Harness) -> None:
    app, handled = broker.app(), []

    @app.consumer(broker.topic, timeout=0.5, policy=Policy(Rule(TimedOut, Retry(1, 0), DeadLetter())))
    async def handle(number: int) -> None:
        if number == 0:
            await asyncio.Event().wait()
        handled.append(number)

    await broker.run(app, range(3), key="k")
    (letter,) = await broker.letters(app)
    assert (letter.body, letter.failure.error_type, letter.failure.tries.failed) == (b"0", "TimedOut", 2)
    await broker.go_past_letters(app)
    assert handled == [1, 2]


@needs_order
async def test_a_stuck_thread_keeps_its_key_and_fails_liveness_with_its_position(broker: Harness) -> None:
    app, began, unstuck = broker.app(), [], threading.Event()

    @app.consumer(broker.topic, timeout=0.5, policy=Policy(Rule(TimedOut, DeadLetter())))
    def handle(number: int, message: Message) -> None:
        began.append(message)
        if number == 0:
            unstuck.wait(DEADLINE)

    await broker.fill(app, range(2), key="k")
    async with broker.running(app) as runtime:
        await until(runtime.not_live)
        (stuck,) = began
        assert re.search(rf"{broker.topic}\S*@{stuck.position} is stuck", runtime.not_live()[0])
        unstuck.set()
        await broker.idle(runtime)
        assert not runtime.not_live()
    assert [letter.body for letter in await broker.letters(app)] == [b"0"]
    await broker.go_past_letters(app)
    assert [message.body for message in began] == [b"0", b"1"]


async def test_a_handler_that_computes_for_longer_than_the_heartbeat_runs_once(broker: Harness) -> None:
    began, complaints = [], []

    def member() -> App:
        app = broker.app(options=broker.impatient)

        @app.consumer(broker.topic, timeout=None)
        def handle(number: int) -> None:
            began.append(number)
            end = time.monotonic() + broker.silence + 1.5
            while time.monotonic() < end:
                pass

        return app

    def listen(event: object) -> None:
        if isinstance(event, ProblemBegan) or (isinstance(event, Noted) and event.warning):
            complaints.append(event)

    async with broker.running(member()) as first, broker.running(member()) as second:
        await broker.until_shared(first, second)
        first.listeners.append(listen)
        second.listeners.append(listen)
        await broker.publish([0], key="k")
        await until(lambda: began)
        await broker.idle(first)
        await broker.idle(second)
        assert (began, complaints) == ([0], [])
