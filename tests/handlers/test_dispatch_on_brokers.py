"""A dispatcher with everything around it, on each real broker."""

import asyncio
from contextlib import nullcontext
from typing import Annotated

import pytest

from redrive import DeadLetter, Depends, Field, Message, Policy, RetryLater, RoutingKey, Rule
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres", "kafka", "rabbitmq"])
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


async def test_a_type_s_own_policy_retries_through_the_broker_and_its_dead_letter_is_reported(broker):  # noqa: F811
    app, handled, reported = broker.app(), [], asyncio.Queue()
    orders = app.dispatcher(broker.topic, by=Field("type"), middleware=[nullcontext])

    async def session(message: Message):
        yield message.attempt
        raise LookupError("the commit failed")

    @orders.on("paid", policy=Policy(Rule(LookupError, RetryLater(1, 0.05), DeadLetter())))
    def paid(attempt: Annotated[int, Depends(session)]):
        handled.append(f"paid {attempt}")

    @orders.on("shipped")
    async def shipped():
        handled.append("shipped")

    @app.on_dead_letter
    async def report(error, message):
        reported.put_nowait((type(error), message.attempt))

    await broker.fill(app, [{"type": "new"}, {"type": "shipped"}, {"type": "paid"}], key="a")
    async with broker.running(app) as runtime:
        await broker.idle(runtime)
        assert await asyncio.wait_for(reported.get(), 60) == (LookupError, 2)
    assert handled == ["shipped", "paid 1", "paid 2"]


@pytest.mark.parametrize("harness", ["rabbitmq"], indirect=True)
async def test_a_routing_key_finds_its_exact_type_or_else_its_first_wildcard_and_again_on_a_retry(broker):  # noqa: F811
    app, handled = broker.app(), {}
    vans = app.dispatcher(broker.topic, by=RoutingKey())

    def handler_of(binding):
        def handle(message: Message):
            if message.attempt == 1:
                raise LookupError
            handled[message.routing_key] = binding

        return handle

    for binding in ("van.*.position", "van.#", "van.7.position"):
        vans.on(binding, policy=Policy(Rule(LookupError, RetryLater(1, 0.05))))(handler_of(binding))
    expected = {"van.3.position": "van.*.position", "van.7.position": "van.7.position"}
    expected |= {"van": "van.#", "van.3.4.position": "van.#"}
    async with broker.running(app) as runtime:
        for routing_key in (*expected, "vans.3.position"):
            await app.publish(broker.topic, 1, routing_key=routing_key)
        await broker.idle(runtime)
    assert handled == expected
