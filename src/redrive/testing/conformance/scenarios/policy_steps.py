"""Each step of a policy does what it says."""

import asyncio
import time
from collections import defaultdict
from itertools import pairwise

import pytest

from redrive import (
    Backoff,
    BadMessage,
    DeadLetter,
    Ignore,
    Invalid,
    Message,
    Pause,
    Policy,
    Retry,
    RetryLater,
    Rule,
    Skip,
    Stop,
    Stopped,
    Unavailable,
)
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs_delay, needs_order
from redrive.testing.conformance.waiting import DEADLINE, ROUNDING, until


@needs_order
async def test_retry_waits_longer_each_time_and_keeps_the_key_blocked(broker: Harness) -> None:
    app, tries = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, Retry(3, Backoff(0.05, jitter=0)))))
    async def handle(number: int, message: Message) -> None:
        tries.append((number, message.attempt, time.monotonic()))
        if number == 0 and message.attempt < 4:
            raise ValueError

    await broker.run(app, [0, 1], key="k")
    assert [found[:2] for found in tries] == [(0, 1), (0, 2), (0, 3), (0, 4), (1, 1)]
    for (earlier, later), wait in zip(pairwise(tries[:4]), (0.05, 0.1, 0.2), strict=True):
        assert later[2] - earlier[2] >= wait - ROUNDING
    assert await broker.letters(app) == []


async def test_each_ending_takes_its_message_where_it_says(broker: Harness) -> None:
    app, tries = broker.app(), defaultdict(int)
    errors = {
        "dead": KeyError("gone"),
        "invalid": TypeError("wrong"),
        "ignored": IndexError(),
        "runs out": ValueError("again"),
        "bad": BadMessage("never"),
        "skipped": Skip(),
    }
    policy = Policy(
        Rule(KeyError, DeadLetter()),
        Rule(TypeError, Invalid()),
        Rule(IndexError, Retry(1, 0), Ignore()),
        Rule(Exception, Retry(2, 0)),
    )

    @app.consumer(broker.topic, policy=policy)
    async def handle(name: str) -> None:
        tries[name] += 1
        raise errors[name]

    await broker.run(app, errors, key=lambda name: name)
    assert tries == {"dead": 1, "invalid": 1, "ignored": 2, "runs out": 3, "bad": 1, "skipped": 1}
    letters = await broker.letters(app)
    assert sorted(
        (found.body, found.kind, found.failure.tries.failed, found.failure.error_type, found.failure.error_message)
        for found in letters
    ) == [
        (b"bad", "invalid", 1, "BadMessage", "never"),
        (b"dead", "error", 1, "KeyError", "'gone'"),
        (b"invalid", "invalid", 1, "TypeError", "wrong"),
        (b"runs out", "error", 3, "ValueError", "again"),
    ]
    assert all(letter.key == letter.body and letter.origin.source == broker.topic for letter in letters)
    assert {letter.id for letter in await broker.letters(app)} == {letter.id for letter in letters}


@needs_order
async def test_stop_ends_the_app_and_leaves_the_message_for_the_next_run(broker: Harness) -> None:
    app, handled, mended = broker.app(), [], False

    @app.consumer(broker.topic, policy=Policy(Rule(PermissionError, Stop())))
    async def handle(number: int) -> None:
        if number == 1 and not mended:
            raise PermissionError("the key has expired")
        handled.append(number)

    await broker.fill(app, range(3), key="k")
    with pytest.raises(Stopped, match="the key has expired"):
        async with broker.running(app):
            await asyncio.sleep(DEADLINE)
    assert handled == [0]

    mended = True
    await broker.run(app)
    assert (handled, await broker.letters(app)) == ([0, 1, 2], [])


@needs_order
async def test_retry_later_frees_the_key_and_follows_the_tries_in_place(broker: Harness) -> None:
    app, tries = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, Retry(1, 0), RetryLater(1, 0.5))))
    async def handle(number: int, message: Message) -> None:
        tries.append((number, message.attempt, message.source, message.key))
        if number == 0 and message.attempt < 3:
            raise ValueError

    await broker.run(app, [0, 1], key="k")
    assert tries == [(*found, broker.topic, b"k") for found in [(0, 1), (0, 2), (1, 1), (0, 3)]]


async def test_five_retries_through_one_delay_end_in_one_dead_letter(broker: Harness) -> None:
    app, tries = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, RetryLater(5, 0.1), DeadLetter())))
    async def handle(number: int, message: Message) -> None:
        tries.append((message.attempt, time.monotonic()))
        raise ValueError

    await broker.run(app, [0])
    assert [attempt for attempt, _ in tries] == [1, 2, 3, 4, 5, 6]
    assert all(later - earlier >= 0.1 - ROUNDING for (_, earlier), (_, later) in pairwise(tries))
    (letter,) = await broker.letters(app)
    assert (letter.failure.tries.failed, letter.origin.source) == (6, broker.topic)


@needs_delay(2 * DEADLINE)
async def test_no_retry_is_early_and_short_delays_do_not_wait_behind_long_ones(broker: Harness) -> None:
    app, tries = broker.app(), defaultdict(list)
    # The long delay outlasts the test's deadline, so a short one that waited behind it would never be seen.
    policy = Policy(Rule(KeyError, RetryLater(1, 2 * DEADLINE)), Rule(ValueError, RetryLater(1, 1)))

    @app.consumer(broker.topic, policy=policy, brake=None)
    async def handle(number: int, message: Message) -> None:
        tries[number].append(time.monotonic())
        if message.attempt == 1:
            raise ValueError if number % 2 else KeyError

    await broker.fill(app, range(1000), key=str)
    async with broker.running(app):
        await until(lambda: sum(map(len, tries.values())) >= 1500)
    assert [len(tries[number]) for number in range(1000)] == [1, 2] * 500
    assert min(tries[number][1] - tries[number][0] for number in range(1, 1000, 2)) >= 1 - ROUNDING


@needs_order
async def test_a_retry_outlives_the_app_and_the_policy_that_sent_it(broker: Harness) -> None:
    old, new, attempts = broker.app(), broker.app(), list[object]()

    @old.consumer(broker.topic, policy=Policy(Rule(ValueError, RetryLater(1, 2))))
    async def fail(number: int) -> None:
        if number == 0:
            raise ValueError
        attempts.append("key freed")

    @new.consumer(broker.topic)
    async def succeed(number: int, message: Message) -> None:
        attempts.append(message.attempt)

    await broker.fill(old, [0, 1], key="k")
    async with broker.running(old):
        await until(lambda: attempts)
    async with broker.running(new):
        await until(lambda: len(attempts) == 2)
    assert attempts == ["key freed", 2]


async def test_pause_spends_tries_only_as_other_messages_succeed(broker: Harness) -> None:
    app, attempts = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(Unavailable, Pause(0.02, after=2), Retry(2, 0.02), DeadLetter())))
    async def handle(name: str, message: Message) -> None:
        if name == "poison":
            attempts.append(message.attempt)
            raise Unavailable

    await broker.fill(app, ["poison"])
    async with broker.running(app) as runtime:
        await until(lambda: len(attempts) >= 10 and runtime.problems())
        assert len(runtime.held()) == 1
        async with asyncio.timeout(DEADLINE):
            while runtime.held():
                await broker.publish(["healthy"])
                await asyncio.sleep(0.05)
        await broker.idle(runtime)
    assert [letter.body for letter in await broker.letters(app)] == [b"poison"]


async def test_pause_with_a_limit_charges_tries_in_the_end(broker: Harness) -> None:
    app = broker.app()

    @app.consumer(broker.topic, policy=Policy(Rule(Unavailable, Pause(0.02, limit=0.5), Retry(1, 0.02), DeadLetter())))
    async def handle(number: int) -> None:
        tries.append(time.monotonic())
        raise Unavailable

    tries = []
    await broker.run(app, [0])
    assert tries[-1] - tries[0] >= 0.5 - ROUNDING
    assert len(await broker.letters(app)) == 1


async def test_tries_in_place_are_counted_across_a_restart_where_the_broker_can(broker: Harness) -> None:
    app, attempts = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, Retry(2, 0), Retry(1, 3600))))
    async def handle(number: int, message: Message) -> None:
        attempts.append(message.attempt)
        if len(attempts) <= 3:
            raise ValueError

    await broker.fill(app, [0])
    async with broker.running(app):
        await until(lambda: len(attempts) == 3)
    await broker.run(app)
    assert attempts == [1, 2, 3, 4 if broker.capabilities.keeps_tries else 1]
