"""Start-up refuses what the transport's capabilities rule out, and accepts the rest."""

from contextlib import AbstractContextManager, nullcontext

import pytest

from redrive import ConfigError, Policy, RetryLater, Rule
from redrive.rabbitmq import Queue
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs_order

DAY = 86400


def refused_if(refused: object, saying: str) -> AbstractContextManager[object]:
    return pytest.raises(ConfigError, match=saying) if refused else nullcontext()


async def test_key_order_needs_a_broker_that_keeps_order(broker: Harness) -> None:
    app = broker.idle_app(order="key")
    with refused_if(not broker.capabilities.keeps_order, "order=None"):
        await broker.declare(app)


@needs_order
async def test_a_broker_that_cannot_park_needs_park_for_zero(broker: Harness) -> None:
    app = broker.idle_app(park_for=None)
    with refused_if(not broker.capabilities.parks, "park_for=0"):
        await broker.declare(app)


async def test_a_delay_is_accepted_up_to_the_brokers_longest(broker: Harness) -> None:
    longest = broker.capabilities.max_delay
    await broker.declare(broker.idle_app(policy=Policy(Rule(KeyError, RetryLater(1, longest or DAY)))))
    beyond = broker.idle_app(policy=Policy(Rule(KeyError, RetryLater(1, (longest or DAY) + 1))))
    with refused_if(longest, "longer than this broker can"):
        await broker.declare(beyond)


async def test_a_broker_with_no_store_needs_a_state_database(broker: Harness) -> None:
    reason, app = broker.capabilities.no_store_because, broker.idle_app()
    assert reason or broker.state or broker.client.transport.store, "Give it a store, or set no_store_because."
    broker.state = None
    with refused_if(reason, "--state"):
        await broker.run(app)


async def test_a_queue_named_like_the_source_is_refused_where_an_address_is_only_its_name(broker: Harness) -> None:
    app = broker.idle_app(error=Queue(broker.topic))
    with refused_if(not broker.capabilities.typed_addresses, "would loop"):
        broker.client.letter_box(app.consumers[0].subscription)
