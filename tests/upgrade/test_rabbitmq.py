"""What the release 16a1294 stored on RabbitMQ opens whole. write_rabbitmq_capture.py says what the capture holds."""

import base64
import json
from pathlib import Path

import pika
import pytest

from redrive import DeadLetter, Policy, RetryLater, Rule
from redrive.deadletters import DeadLetters, Filter
from redrive.deadletters.export import as_record
from redrive.rabbitmq import Queue
from tests.rabbitmq.support import NO_RETRY, Other, fail, hold, numbers, until

CAPTURE = json.loads(Path(__file__).with_name("rabbitmq-format-1.json").read_text())


@pytest.fixture
def other(rabbitmq_url):
    other = Other(rabbitmq_url)
    yield other
    other.clean_up()


def captured(queue):
    """Its messages, each as properties and body."""
    pairs = CAPTURE["queues"][queue]
    return [(pika.BasicProperties().decode(base64.b64decode(head)), base64.b64decode(body)) for head, body in pairs]


async def restore(other, app, source, *endings):
    """Puts back the captured queues of `source` whose names have these endings, under the test's own name."""
    async with other.broker() as broker:
        await broker.apply([app.subscription])
    with other.channel() as channel:
        channel.confirm_delivery()
        for ending in endings:
            # A retry goes straight to the retry queue, as when its delay is over.
            queue = other.name + ending.replace("billing", "g").removesuffix(".600000ms")
            for properties, body in captured(source + ending):
                channel.basic_publish("", queue, body, properties, mandatory=True)


async def test_dead_letters_are_listed_as_they_were_and_replayed_after_the_earlier_audit_trail(other):
    app = other.app()
    await restore(other, app, "orders", ".billing.error", ".billing.invalid", ".billing.audit")
    async with other.broker() as broker:
        office = DeadLetters(broker, app.consumers)
        listed = json.dumps([as_record(found) async for batch in office.browse() for found in batch])
        assert (
            json.loads(listed.replace(f"{other.name}.g", "orders.billing").replace(other.name, "orders"))
            == CAPTURE["letters"]
        )
        await office.replay(Filter(), by="successor", trial=0)
        trail = [(entry.action.verb, entry.action.by) async for entry in office.audit()]
    assert trail[:3] == [("discard", "operator"), ("replay", "operator"), ("replay", "successor")]
    async with app.running(other.url) as runtime:
        await runtime.until_idle()
    assert sorted(message.body for message in app.seen) == [b"1", b"2", b"6", b"6", b"x"]


async def test_a_waiting_retry_keeps_its_tries_and_a_replay_its_mark(other):
    app = other.app(
        handler=fail, policy=Policy(Rule(KeyError, DeadLetter()), Rule(Exception, RetryLater(1, 0.05), DeadLetter()))
    )
    await restore(other, app, "orders", ".billing.retry", ".billing.retry.600000ms")
    async with app.running(other.url) as runtime:
        await runtime.until_idle()
    seen = sorted((message.key, message.attempt, message.replayed) for message in app.seen)
    assert seen == [(b"4", 1, True), (b"4", 2, True), (b"5", 2, False)]
    assert all(message.headers.items() == [("tenant", b"a"), ("empty", None)] for message in app.seen)


@pytest.mark.parametrize("with_journal", [True, False])
async def test_a_journal_still_counts_the_unclean_ends_of_its_messages(other, with_journal):
    app = other.app()
    await restore(other, app, "crashes", ".billing", *[".billing.journal"] * with_journal)
    with other.channel() as channel:
        assert next(channel.consume(f"{other.name}.g"))  # It goes back, as redelivered.
    assert [delivery.suspect for delivery in await hold(other, app, 1, clean=True)] == [with_journal]


async def test_a_stream_goes_on_from_its_stored_position(other):
    stream = Queue(other.name, type="stream")
    app = other.app(stream)
    await restore(other, app, "events", "", ".billing.journal")
    async with app.running(other.url):
        await app.publish(stream, "10", key="3")
        await until(lambda: 10 in numbers(app))
    assert numbers(app) == [3, 10]


async def test_a_new_dead_letter_has_the_headers_that_the_earlier_release_reads(other):
    app = other.app(handler=fail, policy=NO_RETRY)
    async with app.running(other.url):
        await app.publish(other.name, "1", key="1", headers=[("tenant", "a"), ("empty", None)])
        now = (await until(lambda: other.take(f"{other.name}.g.error")))[0].headers
    before = captured("orders.billing.error")[0][0].headers
    assert now.keys() - {"x-delivery-count"} == before.keys()
    assert now["redrive-exact"] == before["redrive-exact"]
    headers = [json.loads(each["redrive-failure"]) for each in (now, before)]
    assert len({(*header, header["version"], str(header["tries"][:5])) for header in headers}) == 1
