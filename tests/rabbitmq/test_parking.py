"""Parked keys on RabbitMQ: who owns them, and the ids that tie a dead letter to the key that it holds."""

import json
from contextlib import AsyncExitStack, aclosing

import pytest

from redrive import ConfigError
from redrive.brokers.choose import build_broker
from redrive.brokers.subscription import Subscription
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health
from tests.rabbitmq.support import NO_RETRY, bodies, cut_connection, texts, until


def failing(other, bad, source=None, **settings):
    """An app whose handler fails for as long as a message's body is in `bad`."""

    async def handle(message):
        if message.body in bad:
            raise ValueError("no")

    return other.app(source, handle, policy=NO_RETRY, **settings)


def publish(other, queue, *contents, key="k", **properties):
    for text in contents:
        other.publish("", queue, text, headers={"redrive-key": key}, **properties)


async def parked(other, app, count):
    """Waits until another process finds that many messages behind dead letters."""
    async with other.broker() as broker:
        for _ in range(1000):
            if (summary := await broker.letter_box(app.subscription).parking()).parked == count and summary.blocked:
                return summary
    raise AssertionError(f"{summary.parked} are parked")


async def replay(other, app, body=None):
    async with other.broker() as broker:
        box = broker.letter_box(app.subscription)
        async with aclosing(box.scan(changing=True)) as batches:
            async for batch in batches:
                await box.resend(batch, body=body)
                await box.remove(batch)


def with_owners_exchange(other):
    dead = f"{other.name}.dead"
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    return Queue(other.name, type="classic", arguments=arguments, dead_letters=Queue(dead, type="classic"))


SOURCES = {
    "quorum": lambda other: Queue(other.name),
    "classic": lambda other: Queue(other.name, type="classic"),
    "stream": lambda other: Queue(other.name, type="stream", start="first"),
    "rejecting": with_owners_exchange,
}


@pytest.mark.parametrize("kind", SOURCES)
async def test_a_standby_takes_over_what_is_parked_while_the_source_is_idle(other, kind):
    bad = {b"1"}
    first, second = (failing(other, bad, SOURCES[kind](other)) for _ in range(2))
    async with AsyncExitStack() as standby:
        async with first.running(other.url):
            await standby.enter_async_context(second.running(other.url))
            publish(other, other.name, b"1", b"2", b"3")
            publish(other, other.name, b"other", key="other")
            await parked(other, first, 2)
            await until(lambda: b"other" in bodies(first))
        assert (sorted(bodies(first)), bodies(second)) == ([b"1", b"other"], [])
        bad.clear()
        await replay(other, first)
        await until(lambda: len(second.seen) == 3)
    assert bodies(second) == [b"1", b"2", b"3"]


@pytest.mark.parametrize("kind", SOURCES)
async def test_a_message_without_an_id_keeps_one_through_parking_and_edited_replays(other, kind):
    app = failing(other, {b"1", b"still bad", b"2"}, SOURCES[kind](other))

    async def replay_as(body, seen):
        [letter] = await until_letters()
        assert letter.message_id == app.seen[-1].id
        await replay(other, app, body)
        await until(lambda: len(app.seen) == seen)
        return letter.message_id

    async def until_letters():
        while not (letters := await other.letters(app)):
            pass
        return letters

    async with app.running(other.url):
        publish(other, other.name, b"1", b"2", b"3")
        await parked(other, app, 2)
        ids = [await replay_as(b"still bad", 2), await replay_as(b"one", 4), await replay_as(b"two", 6)]
    assert bodies(app) == [b"1", b"still bad", b"one", b"2", b"two", b"3"]
    assert [message.id for message in app.seen[:5]] == [ids[0]] * 3 + [ids[2]] * 2
    assert ids[0] != ids[2]


@pytest.mark.parametrize("kind", ["quorum", "rejecting"])
async def test_a_parked_message_that_fails_is_copied_with_its_properties_and_routing_key(other, kind):
    app = failing(other, {b"1", b"2"}, SOURCES[kind](other))
    letters = f"{other.name}.dead" if kind == "rejecting" else f"{other.name}.g.error"
    headers = {"redrive-key": "k", "nested": {"list": [1, "two"]}, "number": 2**40}
    async with app.running(other.url):
        publish(other, other.name, b"1")
        other.publish("", other.name, b"2", headers=headers, message_id="two", correlation_id="c", priority=3)
        summary = await parked(other, app, 1)
        await until(lambda: other.take(letters))
        async with other.broker() as broker:
            await broker.letter_box(app.subscription).free_holds(list(summary.blocked))
        copy, body = await until(lambda: other.take(letters))
    assert (body, copy.message_id, copy.correlation_id, copy.priority) == (b"2", "two", "c", 3)
    assert copy.headers.items() >= (headers | {"x-original-routingKey": other.name}).items()
    assert app.seen[1].id == "two"


@pytest.mark.parametrize("kind", SOURCES)
async def test_a_letter_that_is_shovelled_to_the_source_runs_first_and_frees_its_key(other, kind):
    bad = {b"1"}
    app = failing(other, bad, SOURCES[kind](other))
    letters = f"{other.name}.dead" if kind == "rejecting" else f"{other.name}.g.error"
    async with app.running(other.url):
        publish(other, other.name, b"1", b"2")
        await parked(other, app, 1)
        for last in (False, True):
            properties, body = await until(lambda: other.take(letters))
            if last:
                bad.clear()
            with other.channel() as channel:
                channel.exchange_declare(other.name, "fanout", auto_delete=True)
                channel.queue_bind(other.name, other.name)
                channel.basic_publish(other.name, "shovelled", body, properties)
        await until(lambda: len(app.seen) == 4)
    assert bodies(app) == [b"1", b"1", b"1", b"2"]
    assert len({message.id for message in app.seen[:3]}) == 1


async def test_a_letter_that_loops_back_through_a_dead_letter_exchange_frees_its_key(other):
    wait = f"{other.name}.wait"
    other.declare(wait, x_message_ttl=300, x_dead_letter_exchange="", x_dead_letter_routing_key=other.name)
    bad = {b"1"}
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait}
    app = failing(other, bad, Queue(other.name, type="classic", arguments=arguments))
    async with app.running(other.url):
        publish(other, other.name, b"1", b"2")
        await until(lambda: len(app.seen) >= 3)
        bad.clear()
        await until(lambda: b"2" in bodies(app))
    other.delete(wait)
    assert bodies(app) == [b"1"] * (len(app.seen) - 1) + [b"2"]
    assert len({message.id for message in app.seen[:-1]}) == 1


async def test_it_waits_for_a_consumer_that_knows_no_lot_and_then_parks(other):
    """So it is beside a process of the release before parking."""
    app = failing(other, {b"1"}, Queue(other.name))
    async with other.broker() as broker:
        await broker.apply([app.subscription])
    async with AsyncExitStack() as running:
        with other.channel() as earlier:
            deliveries = earlier.consume(other.name, inactivity_timeout=0.01)
            next(deliveries)
            await running.enter_async_context(app.running(other.url))
            publish(other, other.name, b"0", b"1", b"2")
            earlier.basic_ack(next(method for method, _, _ in deliveries if method).delivery_tag)
        await parked(other, app, 1)
    assert bodies(app) == [b"1"]


async def test_what_is_parked_outlasts_a_cut_connection_and_can_be_read_with_no_owner(other):
    bad = {b"1"}
    app = failing(other, bad, Queue(other.name))
    async with app.running(other.url) as runtime:
        publish(other, other.name, b"1", b"2")
        await parked(other, app, 1)
        await runtime.until_idle()
        cut_connection(runtime)
        publish(other, other.name, b"3")
        await parked(other, app, 2)
        await runtime.until_idle()
    [[lane]] = (await parked(other, app, 2)).blocked.values()
    async with other.broker() as broker:
        behind = await broker.letter_box(app.subscription).parked_behind(lane, 10)
    assert ([record.body for record in behind], bodies(app)) == ([b"2", b"3"], [b"1"])


@pytest.mark.parametrize(("settings", "consumers", "words"), [({}, 1, "stand by"), ({"park_for": 0}, 2, "one process")])
async def test_someone_elses_queue_has_competing_consumers_only_without_parking(other, settings, consumers, words):
    other.declare(other.name)
    first, second = (other.app(Queue(other.name, declare=False), **settings) for _ in range(2))
    runtime = first.running(other.url)
    said = texts(runtime)
    async with runtime, second.running(other.url):
        with other.channel() as channel:
            assert channel.queue_declare(other.name, passive=True).method.consumer_count == consumers
    assert any("single active consumer" in text and words in text for text in said)


@pytest.mark.parametrize("missing", ["parked", "audit"])
async def test_a_missing_lot_or_audit_stream_stops_only_a_consumer_that_parks(other, missing):
    async with other.broker() as broker:
        await broker.apply([other.app().subscription])
    other.delete(f"{other.name}.g.{missing}")
    with pytest.raises(ConfigError, match=rf"g\.{missing} does not exist.*apply.*park_for=0"):
        await other.app().running(other.url, topology="check").__aenter__()
    app = other.app(park_for=0)
    async with app.running(other.url, topology="check"):
        await app.publish(other.name, b"x")
        await until(lambda: app.seen)


@pytest.mark.parametrize(("order", "has_lot"), [("key", True), ("none", False)])
def test_the_definitions_have_a_lot_for_an_ordered_source(order, has_lot):
    transport = build_broker("amqp://127.0.0.1:1/", {}, Health()).transport
    assert ('"s.g.parked"' in json.dumps(transport.definitions([Subscription("s", "g", order)]))) == has_lot


async def test_with_no_order_what_was_parked_runs_and_processes_then_compete(other, caplog):
    ordered = failing(other, {b"1"}, with_owners_exchange(other))
    async with ordered.running(other.url):
        publish(other, other.name, b"1", b"2", b"3")
        await parked(other, ordered, 2)
    first, second = (failing(other, set(), with_owners_exchange(other), order=None) for _ in range(2))
    async with first.running(other.url) as runtime:
        await runtime.until_idle()
    assert bodies(first) == [b"2", b"3"]
    assert "left from when" in caplog.text

    async with first.running(other.url), second.running(other.url):
        publish(other, other.name, *[b"new"] * 20)
        await until(lambda: bodies(second))


async def test_the_refusal_to_drop_a_queues_order_names_the_way_out(other):
    async with other.app().running(other.url):
        pass
    with pytest.raises(ConfigError, match=r"follows from order=.* put order= back"):
        async with other.app(order=None).running(other.url):
            pass
