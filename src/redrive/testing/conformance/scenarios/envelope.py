"""A message's timestamp, routing key and properties stay with it, whatever happens to it."""

import time

import pytest

from redrive import App, ConfigError, Message, Policy, RetryLater, Rule
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs, needs_parking
from redrive.testing.conformance.waiting import until

PROPERTIES = {"correlation_id": "c-1", "reply_to": "answers", "priority": 3, "expiration": "600000", "type": "moved"}


@needs_parking
async def test_the_envelope_is_the_same_through_parking_retries_and_replays(broker: Harness) -> None:
    seen: dict[int, list[Message]] = {1: [], 2: []}
    is_amqp, began = broker.capabilities.amqp_envelope, time.time()

    def app_that(fails: bool) -> App:
        app = broker.app()

        @app.consumer(broker.topic, policy=Policy(Rule(KeyError, RetryLater(1, 0.05))))
        async def handle(number: int, message: Message) -> None:
            seen[number].append(message)
            if number == 1 and fails:
                raise ValueError
            if number == 2 and message.attempt == 1:
                raise KeyError

        return app

    async with broker.running(failing := app_that(True)) as runtime:
        for number in seen:
            routing_key, properties = (f"van.{number}.position", PROPERTIES) if is_amqp else (None, None)
            await failing.publish(broker.topic, number, key="a", routing_key=routing_key, properties=properties)
        ended = time.time()
        await until(lambda: seen[1])
        await broker.idle(runtime)
    assert not seen[2]
    async with broker.running(mended := app_that(False)) as runtime:
        await DeadLetters(runtime.broker, mended.consumers).replay(Filter(), by="ann", trial=0)
        await until(lambda: len(seen[2]) == 2)
    assert seen[1][-1].replayed
    for number, messages in seen.items():
        first = messages[0]
        assert all(each.timestamp == first.timestamp and each.properties == first.properties for each in messages)
        assert {each.routing_key for each in messages} == {f"van.{number}.position" if is_amqp else None}
        assert first.properties.items() >= PROPERTIES.items() if is_amqp else not first.properties
        # AMQP's timestamps are whole seconds, and a broker may have none.
        assert first.timestamp is None or began - 1 <= first.timestamp <= ended + 0.001


@needs("has no routing keys", lambda can: not can.amqp_envelope)
async def test_a_routing_key_or_a_property_is_refused_where_the_broker_has_none(broker: Harness) -> None:
    async with broker.running(app := broker.app()):
        with pytest.raises(ConfigError, match="has neither"):
            await app.publish(broker.topic, 1, routing_key="van.1")
        with pytest.raises(ConfigError, match="has neither"):
            await app.publish(broker.topic, 1, properties=PROPERTIES)
