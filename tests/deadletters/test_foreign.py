"""Letters that another client or the broker left. Spring's are written here by hand, with its names and encodings."""

import pika
import pytest

from redrive.brokers.records import Record
from redrive.deadletters import Filter, Found, as_record
from redrive.rabbitmq import Queue
from tests.deadletters.conftest import Shop, on

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")


@on("kafka")
async def test_spring_kafka(broker):
    shop = Shop(broker, error=f"{broker.topic}-dlt")
    await broker.declare(shop.app)

    def spring(family, topic=broker.topic, offset=b"\0\0\0\0\0\0\0\7"):
        return [
            ("own", b"1"),
            (f"{family}original-topic", topic.encode()),
            (f"{family}original-offset", offset),
            (f"{family}exception-fqcn", b"java.lang.IllegalStateException"),
            (f"{family}exception-message", b"no \xff"),
            ("kafka_dlt-original-consumer-group", b"spring"),
            ("retry_topic-attempts", (5).to_bytes(4)),
        ]

    trails = [spring("kafka_dlt-"), spring("kafka_"), spring("kafka_", offset=b"?"), spring("kafka_", "other")]
    for number, headers in enumerate(trails):
        await broker._adapter.publish(shop.subscription.error, Record(b"%d" % number, b"k", headers))

    letters = await shop.listed()
    assert [(it.body, it.origin.position) for it in letters] == [(b"0", 7), (b"1", 7), (b"2", None)]
    assert {it.failure.error_type for it in letters} == {"java.lang.IllegalStateException"}
    assert all(it.failure.failed_at for it in letters)

    # They fail again, and are then ours, with their origin.
    await shop.letters.replay(Filter(), by="me")
    await broker.run(shop.app)
    assert [(it.replayed, it.attempt, list(it.headers.items())) for it in shop.tried] == [
        (True, 1, [("own", b"1")])
    ] * 3
    again = await shop.listed()
    assert [(it.failure.error_type, it.origin.position) for it in again[:2]] == [("ValueError", 7)] * 2


@on("rabbitmq")
async def test_spring_amqp_twins_and_malformed_headers(broker, shop):
    await broker.declare(shop.app)
    spring = {
        "own": "1",
        "x-exception-message": "no",
        "x-exception-stacktrace": "java.lang.IllegalStateException: no\n\tat Shop.bill",
        "x-original-exchange": "orders",
    }
    malformed = {"own": "1", "x-death": [{"time": "soon", "queue": [1]}, 3], "redrive-failure": 7}
    with broker._channel() as channel:
        channel.confirm_delivery()
        for body, headers in ((b"1", spring), (b"1", spring), (b"2", malformed)):
            channel.basic_publish(
                "", shop.subscription.destination("error"), body, pika.BasicProperties(headers=headers)
            )

    records = [as_record(Found("billing", letter)) for letter in await shop.listed()]
    assert [it["error_type"] for it in records[:2]] == ["java.lang.IllegalStateException"] * 2
    # The second twin is moved in a later turn than the first.
    await shop.letters.replay(Filter(), by="me", trial=1)
    assert await shop.drain() == [1, 1, 2]
    assert [(it.replayed, list(it.headers.items())) for it in shop.handled] == [(True, [("own", b"1")])] * 3


@on("rabbitmq")
async def test_an_owners_dead_letter_queue_outlives_its_delivery_limit_and_is_replayed(broker):
    dead = Queue(f"{broker.topic}.dlq", type="quorum", arguments={"x-delivery-limit": 2})
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name}
    source = Queue(f"{broker.topic}.in", type="classic", bind=broker.topic, arguments=arguments, dead_letters=dead)
    shop = Shop(broker, source=source)
    await broker.run(shop.app, range(4))
    letters = await shop.until_listed(4)
    assert {letter.failure.error_type for letter in letters} == {"rabbitmq.rejected"}

    for _ in range(3):
        assert (await shop.letters.find(letters[0].id)).letter == letters[0]
    await shop.letters.replay(Filter(ids=[letters[2].id]), by="me")
    assert await shop.listed() == [letters[0], letters[1], letters[3]]
    assert await shop.drain() == [2]
    assert shop.handled[0].replayed
