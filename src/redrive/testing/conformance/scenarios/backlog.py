"""What waits on the broker: how much there is, and how little of it a consumer may hold."""

import asyncio

from redrive import Policy, Retry, RetryLater, Rule
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_delay, needs_order
from redrive.testing.conformance.waiting import DEADLINE, eventually, until


async def until_lag(broker: Harness, count: int) -> None:
    subscription = next(app for app in broker.apps if app.consumers).consumers[0].subscription

    async def is_reached() -> bool:
        return (await broker.client.lag(subscription)).count == count

    await eventually(is_reached)


async def test_lag_is_known_with_no_consumer_and_falls_to_nothing_with_one(broker: Harness) -> None:
    await broker.fill(app := broker.idle_app(), range(7))
    await until_lag(broker, 7)
    await broker.run(app)
    await until_lag(broker, 0)


@needs_delay(2 * DEADLINE)
async def test_a_waiting_retry_counts_as_lag(broker: Harness) -> None:
    app, tries = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, RetryLater(1, 2 * DEADLINE))))
    async def handle(number: int) -> None:
        tries.append(number)
        raise ValueError

    await broker.fill(app, range(3))
    async with broker.running(app) as runtime:
        await until(lambda: len(tries) == 3 and not runtime.held())
    await until_lag(broker, 3)


async def test_the_broker_knows_whether_a_consumer_is_running(broker: Harness) -> None:
    await broker.declare(app := broker.idle_app())
    letters = broker.client.letter_box(app.consumers[0].subscription)
    assert not await letters.has_consumer()
    async with broker.running(app):
        await eventually(letters.has_consumer)
    await broker.until_no_consumer(app)


async def test_members_that_declare_at_once_all_start_and_drop_no_message(broker: Harness) -> None:
    app = broker.idle_app()
    await asyncio.gather(*[broker.declare(app) for _ in range(4)])
    await broker.publish(range(3))
    await broker.declare(app)
    assert not (await broker.client.check([app.consumers[0].subscription])).faults
    await until_lag(broker, 3)


@needs_order
async def test_a_full_look_ahead_stops_the_fetching_and_then_resumes_where_it_was(broker: Harness) -> None:
    app, handled, mended, key = broker.app(), [], False, among(10)

    @app.consumer(broker.topic, policy=Policy(Rule(ValueError, Retry(None, 0.02))), max_messages=40)
    async def handle(number: int) -> None:
        if not mended:
            raise ValueError
        handled.append(number)

    await broker.fill(app, range(400), key=key)
    async with broker.running(app) as runtime:
        await until(lambda: any(held.tries > 10 for held in runtime.held()))
        # A fetch may return a little more than it was asked for.
        assert runtime.engines[0].unsettled <= 80
        mended = True
        await broker.idle(runtime)
    assert by_key(handled, key) == by_key(range(400), key)


async def test_a_message_larger_than_the_look_ahead_still_passes(broker: Harness) -> None:
    app, handled, bodies = broker.app(), [], [b"a", b"b" * 50_000, b"c"]

    @app.consumer(broker.topic, max_bytes=1000)
    async def handle(body: bytes) -> None:
        handled.append(body)

    await broker.run(app, bodies)
    assert sorted(handled) == bodies
