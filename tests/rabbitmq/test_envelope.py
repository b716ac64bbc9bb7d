"""The routing key and the properties, between redrive and other clients."""

import asyncio

import pytest

from redrive import ConfigError, Policy, RetryLater, Rule, Unroutable
from redrive.deadletters import DeadLetters, Filter
from redrive.rabbitmq import Exchange, Queue
from tests.rabbitmq.support import NO_RETRY, fail, until

EVERY_PROPERTY = {
    "content_type": "text/plain",
    "content_encoding": "identity",
    "priority": 3,
    "correlation_id": "c-1",
    "reply_to": "answers",
    "expiration": "600000",
    "message_id": "m-1",
    "timestamp": 1_700_000_000,
    "type": "moved",
    "app_id": "vans",
}


@pytest.mark.parametrize("by_reject", [False, True])
async def test_another_clients_envelope_is_seen_on_retries_and_replays(other, by_reject):
    dead_letters = Queue(f"{other.name}.dead") if by_reject else None
    source = Queue(other.name, bind=Exchange(other.name, "van.*.position"), dead_letters=dead_letters)
    app = other.app(source, fail, policy=NO_RETRY if by_reject else Policy(Rule(Exception, RetryLater(1, 0.05))))
    sent, tries = EVERY_PROPERTY | {"user_id": other.url.split("//")[1].split(":")[0]}, 1 if by_reject else 2
    async with app.running(other.url) as runtime:
        other.publish(other.name, "van.7.position", b"x", **sent)
        while not await other.letters(app):
            await asyncio.sleep(0.05)
        await DeadLetters(runtime.broker, app.consumers).replay(Filter(), by="ann", trial=0)
        await until(lambda: len(app.seen) == 2 * tries)
    envelopes = [(each.routing_key, each.timestamp, dict(each.properties)) for each in app.seen]
    assert envelopes == [("van.7.position", 1_700_000_000.0, sent)] * 2 * tries


async def test_another_client_sees_the_properties_and_only_the_unroutable_message_fails(other):
    app, bound = other.app(Queue(other.name, bind=Exchange(other.name, "van.*")), order=None), other.name
    async with other.broker() as broker:
        await broker.apply([app.subscription])
    sender = other.app(f"{other.name}.idle")
    async with sender.running(other.url):
        sends = [sender.publish(bound, {}, routing_key=key, properties=EVERY_PROPERTY) for key in ("van.1", "bus.1")]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        with pytest.raises(ConfigError, match="takes no routing_key"):
            await sender.publish(Queue(other.name), 1, routing_key="van.1")
    assert [type(outcome) for outcome in outcomes] == [type(None), Unroutable]
    found, _ = other.take(other.name)
    assert {name: getattr(found, name) for name in EVERY_PROPERTY} == EVERY_PROPERTY
    assert "content-type" not in found.headers


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"routing_key": "x" * 256}, "at most 255 bytes"),
        ({"properties": {"correlationId": "1"}}, "correlation_id"),
        ({"properties": {"priority": 256}}, "from 0 to 255"),
        ({"properties": {"expiration": "soon"}}, "milliseconds"),
        ({"properties": {"reply_to": 5}}, "must be text"),
    ],
)
def test_an_envelope_that_amqp_cannot_carry_is_refused(other, options, text):
    with pytest.raises(ConfigError, match=text):
        other.app().publish_sync(other.name, 1, **options)
