"""Moving a group back and forward on a source that keeps history."""

import asyncio
import math
import time
from contextlib import AsyncExitStack
from typing import Any
from unittest.mock import patch

import pytest

from redrive import Policy, Retry, Rule
from redrive.brokers.seeking import GroupInUse
from redrive.control.rewind import Move, Rewind, RewindRefused
from redrive.deadletters import Filter
from redrive.testing.conformance.bank import Bank
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import long_run, needs, needs_parking
from redrive.testing.conformance.waiting import DEADLINE, until

needs_history = needs("keeps history", lambda can: can.rewinds)


def bank_with_history(broker: Harness, *broken: int, **settings: Any) -> Bank:
    """A bank whose source keeps its settled messages."""
    return Bank(broker, *broken, source=broker.source_with_history, **settings)


async def bank_with_parked_key(broker: Harness) -> Bank:
    """A stopped bank that has handled update 0 of the key "a", and has parked update 2 behind the dead letter 1."""
    bank = bank_with_history(broker, 1)
    await broker.fill(bank.app, range(3), key="a")
    async with broker.running(bank.app) as runtime:
        await bank.until_parked(1)
        await broker.idle(runtime)
    return bank


async def next_second() -> float:
    """Waits for a whole second to begin, and returns it. A broker's times need be no finer."""
    moment = math.floor(time.time() + 0.05) + 1
    await until(lambda: time.time() > moment + 0.01)
    return moment


async def move(bank: Bank, to: float, **settings: Any) -> Move:
    """Rewinds the bank, once its stopped members have left the group."""
    async with asyncio.timeout(DEADLINE):
        while True:
            try:
                return (await Rewind(bank.broker.client, [bank.subscription], to, **settings).run(by="ann"))[0]
            except GroupInUse:
                await asyncio.sleep(0.1)


async def run_until_handled(bank: Bank, count: int) -> list[int]:
    """Runs the bank until it has handled that many more updates and is idle, and returns those."""
    before = len(bank.handled)
    async with bank.broker.running(bank.app) as runtime:
        await until(lambda: len(bank.handled) >= before + count)
        await bank.broker.idle(runtime)
    return bank.handled[before:]


@needs_history
async def test_a_move_back_repeats_the_messages_since_then_and_no_old_replay(broker: Harness) -> None:
    bank, key = bank_with_history(broker, 1, park_for=0), among(3)
    await broker.fill(bank.app, range(6), key=key)
    then = await next_second()
    await broker.publish(range(6, 12), key=key)
    rewind = Rewind(broker.client, [bank.subscription], then)
    async with broker.running(bank.app) as runtime:
        await until(lambda: len(bank.handled) == 11)
        await broker.idle(runtime)
        await bank.mend_and_replay()
        await until(lambda: 1 in bank.handled)
        with pytest.raises(GroupInUse):
            await rewind.run(by="bob")
        await broker.idle(runtime)

    assert await rewind.plan() == [await move(bank, then)] == [Move(bank.subscription.consumer, 6, 0)]
    assert not (await move(bank, then)).changes_anything
    assert by_key(await run_until_handled(bank, 6), key) == by_key(range(6, 12), key)
    trail = [entry.action for entry, _ in await bank.letters.history() if entry.action.verb != "replay"]
    assert [(it.verb, it.by, it.reason) for it in trail] == [
        ("rewind", "ann", f"to {rewind.time}, 6 to run again, 0 skipped")
    ]


@needs_history
@needs_parking
async def test_a_parked_key_stops_only_a_move_that_would_park_its_messages_twice(broker: Harness) -> None:
    bank = await bank_with_parked_key(broker)
    then = await next_second()
    await broker.publish([10], key="b")
    assert await run_until_handled(bank, 1) == [10]
    with pytest.raises(RewindRefused, match=r"parked a second time.*redrive dlq"):
        await move(bank, 0)

    # The key was parked a second before that time, which stands here for more than clocks can differ.
    with patch("redrive.control.rewind.CLOCK_SKEW", 0):
        assert await move(bank, then) == Move(bank.subscription.consumer, 1, 0, parked=1)
    await broker.publish([3], key="a")
    assert await move(bank, await next_second()) == Move(bank.subscription.consumer, 0, 2, parked=1)
    await broker.publish([4], key="a")
    await bank.mend_and_replay()
    assert await run_until_handled(bank, 3) == [1, 2, 4]


@long_run
@needs_history
@needs_parking
async def test_a_held_message_is_skipped_only_if_allowed_and_otherwise_starts_afresh(broker: Harness) -> None:
    policy = Policy(Rule(ValueError, Retry(5, 600)))
    bank = bank_with_history(broker, 0, error=ValueError("a bug"), policy=policy)
    await broker.fill(bank.app, [0], key="a")
    then = await next_second()
    await broker.publish([1], key="b")
    async with broker.running(bank.app):
        await until(lambda: 0 in bank.tried and 1 in bank.handled)
    with pytest.raises(RewindRefused, match="--allow-skip"):
        await move(bank, then)
    allowed = await Rewind(broker.client, [bank.subscription], then, allow_skip=True).plan()
    assert allowed == [Move(bank.subscription.consumer, 1, 1)]

    assert await move(bank, -5) == Move(bank.subscription.consumer, 1, 0)
    bank.broken.clear()
    assert sorted(await run_until_handled(bank, 2)) == [0, 1]
    assert bank.messages[0].attempt == 1


@needs_history
async def test_a_process_that_starts_during_a_move_either_waits_for_it_or_prevents_it(broker: Harness) -> None:
    bank = bank_with_history(broker)
    await broker.fill(bank.app, range(3), key="a")
    await run_until_handled(bank, 3)
    await broker.until_no_consumer(bank.app)
    await broker.publish([3], key="a")
    async with AsyncExitStack() as running:
        async with broker.client.transport.seek(bank.subscription, 0, exclusive=True) as seek:
            await running.enter_async_context(broker.running(bank.app))
            try:
                await seek.apply()
                expected = [0, 1, 2, 3]
            except GroupInUse:
                expected = [3]
        await until(lambda: 3 in bank.handled)
    assert bank.handled[3:] == expected


@long_run
@needs_history
@needs_parking
async def test_a_discard_just_before_a_move_does_not_free_the_key_of_the_same_letter_again(broker: Harness) -> None:
    bank = await bank_with_parked_key(broker)
    await bank.letters.discard(Filter(), by="ann")
    with pytest.raises(RewindRefused, match="about to run"):
        await move(bank, 0)
    assert await run_until_handled(bank, 1) == [2]

    rewind = Rewind(broker.client, [bank.subscription], 0)
    await asyncio.sleep(await rewind.time_to_wait(await rewind.plan()))
    await move(bank, 0)
    async with broker.running(bank.app):
        await bank.until_parked(1)
        await bank.mend_and_replay()
        await until(lambda: len(bank.handled) == 5)
    assert bank.handled == [0, 2, 0, 1, 2]
