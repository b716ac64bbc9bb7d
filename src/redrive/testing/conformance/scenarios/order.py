"""What runs in order, and what runs side by side."""

import asyncio
import random
from collections import Counter
from typing import Literal

import pytest

from redrive import Message, Policy, Retry, Rule
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import until

RETRY_AT_ONCE = Policy(Rule(ValueError, Retry(None, 0.002)))


class Work:
    """Takes uneven time, fails some first tries, and notes which lanes ever ran two messages at once."""

    def __init__(self) -> None:
        self.succeeded, self.overlapped, self.most_at_once = [], set(), 0
        self._running = Counter()
        self._chance = random.Random(1)

    async def do(self, number: int, attempt: int, lane: object) -> None:
        self._running[lane] += 1
        self.most_at_once = max(self.most_at_once, self._running.total())
        if self._running[lane] > 1:
            self.overlapped.add(lane)
        await asyncio.sleep(self._chance.random() * 0.004)
        self._running[lane] -= 1
        if number % 7 == 0 and attempt == 1:
            raise ValueError
        self.succeeded.append(number)


@needs_order
async def test_each_key_runs_in_order_while_keys_run_side_by_side(broker: Harness) -> None:
    app, work, key = broker.app(), Work(), among(20)

    @app.consumer(broker.topic, policy=RETRY_AT_ONCE, concurrency=8)
    async def handle(number: int, message: Message) -> None:
        await work.do(number, message.attempt, message.key)

    await broker.run(app, range(600), key=key)
    assert by_key(work.succeeded, key) == by_key(range(600), key)
    assert not work.overlapped
    assert 1 < work.most_at_once <= 8


@needs_order
async def test_a_function_of_the_body_orders_in_place_of_the_key(broker: Harness) -> None:
    app, work, account = broker.app(), Work(), among(10)

    @app.consumer(broker.topic, policy=RETRY_AT_ONCE, order=account)
    async def handle(number: int, message: Message) -> None:
        await work.do(number, message.attempt, account(number))

    await broker.run(app, range(300), key="one key")
    assert by_key(work.succeeded, account) == by_key(range(300), account)
    assert not work.overlapped
    assert work.most_at_once > 1


@needs_order
async def test_a_partition_runs_one_message_at_a_time_whatever_the_keys(broker: Harness) -> None:
    app, work, partitions = broker.app(), Work(), {}

    @app.consumer(broker.topic, policy=RETRY_AT_ONCE, order="partition")
    async def handle(number: int, message: Message) -> None:
        partitions[number] = message.partition
        await work.do(number, message.attempt, message.partition)

    await broker.run(app, range(150), key=str)
    assert by_key(work.succeeded, partitions.get) == by_key(range(150), partitions.get)
    assert not work.overlapped


@pytest.mark.parametrize(("order", "key"), [(None, "one key"), ("key", None)])
@needs_order
async def test_with_no_order_or_no_key_nothing_waits(
    broker: Harness, order: Literal["key"] | None, key: str | None
) -> None:
    app, all_running = broker.app(), asyncio.Barrier(10)

    @app.consumer(broker.topic, order=order)
    async def handle(number: int) -> None:
        await all_running.wait()
        handled.append(number)

    handled = []
    await broker.run(app, range(10), key=key)
    assert sorted(handled) == list(range(10))


@needs_order
async def test_a_failing_key_blocks_only_itself_and_holds_no_worker(broker: Harness) -> None:
    app, handled, mended, key = broker.app(), [], False, among(5)

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, Retry(None, 0.2))), concurrency=1)
    async def handle(number: int) -> None:
        if number == 0 and not mended:
            raise ValueError
        handled.append(number)

    await broker.fill(app, range(500), key=key)
    async with broker.running(app) as runtime:
        await until(lambda: len(handled) >= 400)
        assert key(0) not in by_key(handled, key)
        mended = True
        await broker.idle(runtime)
    assert by_key(handled, key) == by_key(range(500), key)
