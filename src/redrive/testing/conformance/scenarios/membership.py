"""Members join and leave while others work."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from typing import Any

from redrive import App, Message, Policy, Retry, Rule
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import until


def members(broker: Harness, handler: Callable[..., object], **settings: Any) -> Iterator[App]:
    while True:
        app = broker.app()
        app.consumer(broker.topic, **settings)(handler)
        yield app


@needs_order
async def test_members_come_and_go_while_messages_wait_in_backoff(broker: Harness) -> None:
    failed, handled, mended, key = set(), [], False, among(50)

    async def handle(number: int) -> None:
        if not mended:
            failed.add(number)
            raise ValueError
        handled.append(number)

    apps = members(broker, handle, policy=Policy(Rule(ValueError, Retry(None, 0.5))))
    await broker.fill(app := next(apps), range(200), key=key)
    async with broker.running(app) as first:
        await until(lambda: len(failed) == 50)
        async with broker.running(next(apps)) as second:
            await broker.until_shared(first, second)
        mended = True
        await broker.idle(first)
    assert by_key(handled, key) == by_key(range(200), key)
    assert await broker.letters(app) == []


@needs_order
async def test_a_paused_partition_resumes_after_it_is_taken_away_and_comes_back(broker: Harness) -> None:
    tries, handled, mended = Counter(), [], False

    async def handle(number: int, message: Message) -> None:
        if not mended:
            tries[number] += 1
            raise ValueError
        handled.append((message.partition, number))

    apps = members(broker, handle, order="partition", policy=Policy(Rule(ValueError, Retry(None, 1))))
    await broker.fill(app := next(apps), range(60), key=str)
    async with AsyncExitStack() as stack:
        # The first member leaves, so that the partition moves even where only one member is active.
        async with broker.running(app):
            await until(lambda: tries)
            successor = await stack.enter_async_context(broker.running(next(apps)))
        # One visit ends before a timer is due, and the other lasts beyond it.
        async with broker.running(next(apps)):
            await asyncio.sleep(0.1)
        async with broker.running(next(apps)):
            before = tries.copy()
            await until(lambda: max((tries - before).values(), default=0) >= 2)
        mended = True
        await broker.idle(successor)
    assert sorted(number for _, number in handled) == list(range(60))
    assert all(found == sorted(found) for found in by_key(handled, lambda pair: pair[0]).values())


@needs_order
async def test_a_rolling_restart_repeats_nothing_and_keeps_each_key_to_one_handler(broker: Harness) -> None:
    running, overlapped, handled, key = set(), [], [], among(40)

    async def handle(number: int, message: Message) -> None:
        if message.key in running or message.attempt != 1:
            overlapped.append(number)
        running.add(message.key)
        await asyncio.sleep(0.02)
        running.discard(message.key)
        handled.append(number)

    async def serve(app: App, leave: asyncio.Event) -> None:
        async with broker.running(app) as runtime:
            await leave.wait()
            if leave is leaves[-1]:
                await broker.idle(runtime)

    apps, leaves = members(broker, handle), [asyncio.Event() for _ in range(4)]
    await broker.declare(next(apps))
    async with asyncio.TaskGroup() as tasks:
        for turn, leave in enumerate(leaves):
            await broker.publish(range(600 * turn, 600 * turn + 600), key=key)
            tasks.create_task(serve(next(apps), leave))
            await until(lambda turn=turn: len(handled) >= 600 * turn + 200)
            if turn:
                leaves[turn - 1].set()
        leaves[-1].set()
    assert not overlapped
    assert by_key(handled, key) == by_key(range(2400), key)


@needs_order
async def test_slow_keyed_work_finishes_however_often_the_members_change(broker: Harness, soak: bool) -> None:
    changes = 50 if soak else 4
    handled, published, key = [], 0, among(12)

    async def handle(number: int) -> None:
        await asyncio.sleep(0.1)
        handled.append(number)

    apps = members(broker, handle)
    await broker.declare(app := next(apps))
    async with broker.running(app) as first:
        for _ in range(changes // 2):
            await broker.publish(range(published, published := published + 120), key=key)
            async with broker.running(next(apps)) as second:
                await broker.until_shared(first, second)
                await until(lambda published=published: len(handled) > published - 60)
        await broker.idle(first)
        assert await first.engines[0].feed.backlog() == 0
    assert by_key(handled, key) == by_key(range(published), key)
