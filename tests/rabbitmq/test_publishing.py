"""A publish succeeds only when it is confirmed and not returned, and its error says what went wrong."""

import asyncio
import time
import tracemalloc

import pytest

from redrive import PublishRefused, PublishTimedOut, TooLarge, Unroutable
from redrive.brokers.records import Record
from redrive.rabbitmq import Exchange, Queue
from tests.rabbitmq.support import NO_RETRY, bodies, fail, fill, numbers, until

own_server = pytest.mark.xdist_group("own-rabbitmq")


async def outcomes(futures):
    return [type(outcome) for outcome in await asyncio.gather(*futures, return_exceptions=True)]


async def test_only_the_unroutable_among_identical_messages_fail(other):
    app = other.app(Queue(other.name, bind=Exchange(other.name, "yes")))
    destinations = [
        Exchange(other.name, "yes"),
        Exchange(other.name, "no"),
        f"{other.name}.none",
        Queue("no such"),
    ] * 200
    async with app.running(other.url) as runtime:
        found = await outcomes([runtime.broker.publish(destination, Record(b"x")) for destination in destinations])
        await runtime.until_idle()
        with pytest.raises(Unroutable, match=f"'{other.name}' with the routing key 'no' would reach no queue"):
            await app.publish(destinations[1], b"x")
    assert found == [type(None), Unroutable, Unroutable, Unroutable] * 200
    assert len(app.seen) == 200


async def test_a_full_queue_refuses_and_drops_nothing(other):
    app = other.app(Queue(other.name, type="classic", max_length=3))
    async with other.broker() as broker:
        await broker.apply([app.subscription])
        found = await outcomes([broker.publish(Queue(other.name), Record(b"%d" % n)) for n in range(5)])
    assert found == [type(None)] * 3 + [PublishRefused] * 2
    assert other.take(other.name)[1] == b"0"


async def test_a_message_is_persistent_and_has_the_exchanges_content_type(other):
    app = other.app(Queue(other.name, bind=Exchange(other.name, "a.*")), order=None)
    destination = Exchange(other.name, "a.b", content_type="application/json", content_encoding="UTF-8")
    async with other.broker() as broker:
        await broker.apply([app.subscription])
        await broker.publish(destination, Record(b"{}" * 200_000, b"k", [("__TypeId__", b"T")]))
    found, body = other.take(other.name)
    assert (found.delivery_mode, found.content_type, found.content_encoding) == (2, "application/json", "UTF-8")
    assert (found.headers, body) == ({"redrive-key": "k", "__TypeId__": "T"}, b"{}" * 200_000)


@own_server
async def test_a_message_that_is_too_large_fails_alone(own):
    app = own.app(order="partition")
    records = [
        Record(b"1"),
        Record(b"x" * 100_001),
        Record(b"2"),
        Record(b"", None, [("h", b"x" * 140_000)]),
        Record(b"3"),
    ]
    async with app.running(own.url) as runtime:
        found = await outcomes([runtime.broker.publish(own.name, record) for record in records])
        await runtime.until_idle()
    assert found == [type(None), TooLarge, type(None), TooLarge, type(None)]
    assert list(dict.fromkeys(bodies(app))) == [b"1", b"2", b"3"]


@own_server
async def test_a_failing_body_just_under_the_size_limit_is_kept_whole(own):
    app, body = own.app(handler=fail, policy=NO_RETRY), b"x" * 99_990
    async with app.running(own.url) as runtime:
        await app.publish(own.name, body)
        await runtime.until_idle()
    assert [letter.body for letter in await own.letters(app)] == [body]


@own_server
async def test_an_alarm_times_publishes_out_while_acknowledgements_flow(own, own_server):
    go = asyncio.Event()
    app = own.app(handler=lambda _: go.wait())
    async with app.running(own.url, options={"publish_timeout": "2", "prefetch": 10}) as runtime:
        await until(lambda: not runtime.not_ready())
        await fill(app, own.name, 100)
        await asyncio.to_thread(own_server.ctl, "set_vm_memory_high_watermark", "0")
        try:
            with pytest.raises(PublishTimedOut, match="blocked publishing: low on memory"):
                while True:
                    await app.publish(f"{own.name}.g.error", b"x")
            go.set()
            await runtime.until_idle()
        finally:
            await asyncio.to_thread(own_server.ctl, "set_vm_memory_high_watermark", "0.6")
        assert sorted(numbers(app)) == list(range(100))
        await until(runtime.broker.transport._publisher.can_publish)
        await app.publish(own.name, b"100")


@own_server
async def test_a_stream_is_read_through_an_alarm_and_its_offset_stored_afterwards(own, own_server):
    # This server's own consumer time-out is 1 s, and raising the alarm can take longer than that.
    go, stream = asyncio.Event(), Queue(own.name, type="stream", arguments={"x-consumer-timeout": 1_800_000})
    app, successor = own.app(stream, lambda _: go.wait()), own.app(stream)
    async with app.running(own.url, options={"prefetch": 10}) as runtime:
        for number in range(100):  # One at a time, since RabbitMQ delivers what it stored together as a whole.
            await app.publish(stream, str(number))
        await asyncio.to_thread(own_server.ctl, "set_vm_memory_high_watermark", "0")
        try:
            while runtime.broker.transport._publisher.can_publish():
                runtime.broker.publish(f"{own.name}.g.error", Record(b"x")).add_done_callback(asyncio.Future.exception)
                await asyncio.sleep(0.05)
            go.set()
            await until(lambda: len(app.seen) == 100, 20)
        finally:
            await asyncio.to_thread(own_server.ctl, "set_vm_memory_high_watermark", "0.6")
        await runtime.until_idle()
    async with successor.running(own.url) as runtime:
        await successor.publish(stream, "100")
        await runtime.until_idle()
    assert numbers(successor) == [100]


@own_server
async def test_there_may_be_more_destinations_than_channels(own):
    """This server allows 32 channels."""
    topics = [f"{own.name}.{number}" for number in range(80)]
    app = own.app(Queue(own.name, type="classic", bind=topics))
    async with app.running(own.url, options={"publish_timeout": 20}) as runtime:
        for topic in topics:
            await app.publish(topic, topic)
        await asyncio.gather(*(app.publish(topic, topic) for topic in topics))
        await runtime.until_idle()
    assert sorted(body.decode() for body in bodies(app)) == sorted(topics * 2)


async def test_many_large_bodies_in_flight_are_not_all_copied_at_once(other):
    app, record = other.app(Queue(other.name, type="classic")), Record(bytes(2**19))
    async with other.broker() as broker:
        await broker.apply([app.subscription])
        tracemalloc.start()
        try:
            await asyncio.gather(*(broker.publish(Queue(other.name), record) for _ in range(128)))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert other.count(other.name) == 128
    assert peak < 40 * 2**20


async def test_a_blocked_event_loop_costs_no_connection_and_no_publish(other):
    async def block(message):
        if message.body == b"0":
            sending = asyncio.ensure_future(app.publish(other.name, b"1"))
            time.sleep(9)
            await sending

    app = other.app(handler=block)
    async with app.running(other.url, options={"heartbeat": 2, "publish_timeout": 8}) as runtime:
        connection = runtime.broker.transport._connection.require()
        await app.publish(other.name, b"0")
        await runtime.until_idle()
        assert runtime.broker.transport._connection.require() is connection
    assert bodies(app) == [b"0", b"1"]
