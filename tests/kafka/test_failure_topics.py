"""Forwarding, listing and the topics for them, on a real broker."""

import asyncio
import ctypes
import time

import pytest
from confluent_kafka import cimpl
from confluent_kafka.admin import ConfigResource

from redrive.brokers.choose import build_broker
from redrive.brokers.records import UNTRIED, Origin, Record, Tries
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError, PublishError, TooLarge, Unroutable
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health
from tests.kafka.rig import answer, failure

DAY_MS = 86_400_000


async def letters(rig, broker, **fields):
    return [letter async for batch in broker.dead_letters(rig.subscription(**fields)) for letter in batch]


async def test_odd_records_stay_exact_through_a_retry_and_a_dead_letter(rig):
    headers = [("a", b"\xff"), ("a", None), ("a", b""), ("", b"x"), ("kafka_original-topic", b"theirs")]
    records = [Record(None, None, headers), Record(b"", b"", ()), Record(b"null", b"\xfe", headers)]
    broker = await rig.broker()
    await asyncio.gather(*(broker.publish(rig.topic, record) for record in records))
    tap = await rig.tap(broker, delays=(0.5,))
    for route in ("retry", "error"):
        for delivery in await tap.take(3):
            await tap.feed.forward(delivery, route, failure(delay=0.5, due=time.time()))
    found = await letters(rig, broker)
    assert [Record(each.body, each.key, each.headers or ()) for each in found] == records
    assert [(each.origin.source, each.origin.position) for each in found] == [(rig.topic, n) for n in range(3)]


def produce_with_header_name(rig, name):
    """Through librdkafka itself, since the Python client writes only text there."""
    library, pointer, size = ctypes.CDLL(cimpl.__file__), ctypes.c_void_p, ctypes.c_size_t
    library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = pointer
    settings = pointer(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(settings, b"bootstrap.servers", rig.plain["bootstrap.servers"].encode(), None, size(0))
    producer = pointer(library.rd_kafka_new(0, settings, None, size(0)))
    topic, value, header, end = 1, 4, 9, 0
    library.rd_kafka_producev(
        producer, topic, rig.topic.encode(), value, b"odd", size(3), header, name, b"1", size(1), end
    )
    assert library.rd_kafka_flush(producer, 60_000) == 0
    library.rd_kafka_destroy(producer)


async def test_a_header_name_that_is_not_utf8_is_reported_and_spares_its_neighbours(rig):
    broker = await rig.broker()
    await broker.publish(rig.topic, Record(b"before", None, [("a", b"1")]))
    await asyncio.to_thread(produce_with_header_name, rig, b"caf\xe9")
    await broker.publish(rig.topic, Record(b"after", None, [("b", b"2")]))
    deliveries = await (await rig.tap(broker)).take(3)
    assert [(found.body, list(found.headers)) for found in deliveries] == [
        (b"before", [("a", b"1")]),
        (b"odd", []),
        (b"after", [("b", b"2")]),
    ]
    assert f"{rig.topic}[0]@1 has a header whose name is not UTF-8" in rig.notes()


async def test_a_topic_with_a_low_size_limit_takes_a_burst_of_small_messages_while_another_is_in_use(rig):
    broker, strict = await rig.broker(), rig.name("strict")
    await rig.create(strict, config={"max.message.bytes": "10000"})
    await rig.fill(broker, 1)
    bodies = [b"%500d" % number for number in range(200)]
    await asyncio.gather(*(broker.publish(topic, Record(body)) for body in bodies for topic in (rig.topic, strict)))
    assert [record.value() for record in await rig.read(strict, 200)] == bodies
    assert [record.value() for record in await rig.read(rig.topic, 201)][1:] == bodies
    with pytest.raises(TooLarge):
        await broker.publish(strict, Record(b"x" * 10_001))


async def test_a_record_that_spring_left_goes_on_in_its_partition_with_its_count(rig):
    retry, due = f"{rig.topic}-retry", round(time.time() * 1000) + 5000
    broker = await rig.broker({"redrive.partitions": 4})
    tap = await rig.tap(broker, retry=retry, retry_group=f"{rig.group}-retry", delays=(1, 600))
    spring = [
        ("kafka_original-topic", b"first"),
        ("retry_topic-attempts", b"\0\0\0\2"),
        ("retry_topic-attempts", b"\0\0\0\3"),
        ("retry_topic-backoff-timestamp", due.to_bytes(6)),
    ]
    await rig.produce(retry, partition=3, headers=spring)
    [delivery] = await tap.take(1)
    assert (delivery.tries.inherited, delivery.due, delivery.headers) == (2, due / 1000, [])

    await tap.feed.forward(delivery, "retry", failure(delivery.tries.after_failure(0), delay=600, due=time.time()))
    written = (await rig.read(retry, 2, partition=3))[1].headers()
    assert len(dict(written)) == len(written)
    assert (dict(written)["retry_topic-attempts"], dict(written)["kafka_original-topic"]) == (b"\0\0\0\4", b"first")
    assert {topic for topic, _ in await rig.commits(f"{rig.group}-retry")} == {retry}


async def test_a_bare_record_or_a_dead_letter_on_the_retry_topic_is_a_replay(rig):
    broker = await rig.broker()
    await rig.fill(broker, 1)
    tap = await rig.tap(broker)
    await tap.feed.forward(*await tap.take(1), "error", failure(Tries(9, (9,), 0, 3)))
    [letter] = await rig.read(rig.name("error"), 1)
    await rig.produce(rig.name("retry"), headers=letter.headers())
    await rig.produce(rig.name("retry"))
    assert [(each.replayed, each.tries, each.suspect) for each in await tap.take(2)] == [(True, UNTRIED, False)] * 2


async def test_an_earlier_policys_retries_are_drained_and_other_groups_are_left_alone(rig):
    broker = await rig.broker()
    await broker.apply([rig.subscription(delays=(1, 0.5, 45)), rig.subscription(group=f"{rig.group}.retry")])
    await rig.fill(broker, 2, rig.name("retry.1m"))
    await rig.fill(broker, 1, rig.name("retry.retry"))
    found = await (await rig.tap(broker)).drain()
    assert [delivery.shard.source for delivery in found] == [rig.name("retry.1m")] * 2


async def test_a_record_near_the_limit_sheds_metadata_or_is_refused(rig):
    for route in ("retry", "error"):
        await rig.create(rig.name(route), config={"max.message.bytes": "20000"})
    broker = await rig.broker()
    tap = await rig.tap(broker)
    for size in (19_650, 19_915, 1_048_500):
        await broker.publish(rig.topic, Record(bytes(size)))
    near, at, largest = await tap.take(3)
    await tap.feed.forward(near, "error", failure())
    await tap.feed.forward(at, "error", failure())
    # The topics that we create have room for the headers.
    await tap.feed.forward(largest, "invalid", failure())
    for delivery, route in ((at, "retry"), (largest, "error")):
        with pytest.raises(TooLarge):
            await tap.feed.forward(delivery, route, failure())
    found = {
        len(each.body): (each.failure.tries.failed, each.failure.error_type) for each in await letters(rig, broker)
    }
    assert found == {19_650: (1, ""), 19_915: (0, ""), 1_048_500: (1, "ValueError")}


async def test_a_message_keeps_its_id_however_few_headers_its_letter_has_room_for(rig):
    await rig.create(rig.name("error"), config={"max.message.bytes": "20000"})
    broker = await rig.broker()
    tap = await rig.tap(broker)
    for size in (10, 19_650, 19_915, 19_915):
        await broker.publish(rig.topic, Record(bytes(size)))
    # Another client's retry, which names its first topic but no offset.
    await rig.produce(rig.name("retry"), headers=[("kafka_original-topic", b"first")])
    expected = sorted([*(f"{rig.topic}:0:{offset}" for offset in range(4)), f"{rig.name('retry')}:0:0"])
    box = broker.letter_box(rig.subscription())
    for _ in range(2):
        deliveries = await tap.take(5)
        assert sorted(each.shard.message_id(each) for each in deliveries) == expected
        for delivery in deliveries:
            await tap.feed.forward(delivery, "error", failure())
        assert sorted(letter.message_id for letter in await letters(rig, broker)) == expected
        async for batch in box.scan(changing=True):
            await box.resend(batch)
            await box.remove(batch)


async def test_dead_letters_stream_with_stable_ids_and_no_commit(rig):
    broker = await rig.broker({"redrive.partitions": 3})
    assert await letters(rig, broker) == []
    await rig.fill(broker, 5000, rig.name("error"))
    await rig.fill(broker, 1, rig.name("invalid"))
    first, second = await letters(rig, broker), await letters(rig, broker)
    assert len({letter.id for letter in first}) == len(first) == 5001
    assert {(each.id, each.body) for each in first} == {(each.id, each.body) for each in second}
    assert [each.origin for each in first if each.kind == "invalid"] == [Origin(rig.topic)]
    assert await rig.commits() == {}


async def test_apply_makes_dead_letter_topics_that_keep_everything(rig):
    broker, subscriptions = await rig.broker(), [rig.subscription(delays=(10, 30, 90, 100))]
    names = [resource.name for resource in broker.plan(subscriptions)]
    ends = ("retry", "retry.10s", "retry.30s", "retry.2m", "invalid", "error", "parked", "audit")
    assert names[1:] == [rig.name(end) for end in ends]
    assert len((await broker.check(subscriptions)).faults) == len(names)
    for findings in await asyncio.gather(broker.apply(subscriptions), broker.apply(subscriptions)):
        assert not findings.faults and not findings.notes
    [settings] = await answer(rig.admin.describe_configs([ConfigResource("topic", rig.name("error"))]))
    assert settings["retention.ms"].value == "-1"


@pytest.mark.parametrize(
    ("source", "days"),
    [
        ({}, 14),
        ({"retention.ms": str(90 * DAY_MS)}, 90),
        ({"retention.ms": "-1"}, None),
        ({"cleanup.policy": "compact"}, None),
    ],
)
async def test_a_retry_is_kept_for_as_long_as_its_source_would_have_kept_it(rig, source, days):
    await rig.create(rig.topic, config=source)
    findings = await (await rig.broker()).apply([rig.subscription()])
    assert not findings.faults and not findings.notes
    [settings] = await answer(rig.admin.describe_configs([ConfigResource("topic", rig.name("retry"))]))
    assert int(settings["retention.ms"].value) == (days * DAY_MS if days else -1)


async def test_check_names_a_retry_topic_that_expires_before_its_source(rig):
    await rig.create(rig.topic, config={"retention.ms": str(90 * DAY_MS)})
    await rig.create(rig.name("retry"), config={"retention.ms": str(14 * DAY_MS)})
    findings = await (await rig.broker()).apply([rig.subscription()])
    [note] = findings.notes
    assert not findings.faults and "after 14 d" in note
    assert note.endswith(f"--alter --topic {rig.name('retry')} --add-config retention.ms={90 * DAY_MS}")


async def test_check_names_topics_that_would_lose_failures(rig):
    await rig.create(rig.name("error"), config={"cleanup.policy": "compact"})
    await rig.create(rig.name("invalid"))
    await rig.create(rig.name("retry.1h"), config={"retention.ms": "60000"})
    findings = await (await rig.broker()).apply([rig.subscription(delays=(3600,))])
    expires, compacted = findings.faults
    assert "before a delay of 1 h" in expires and "is compacted" in compacted
    assert ["after 7 d" in note for note in findings.notes] == [True]


@pytest.mark.parametrize("fields", [[{"source": "a b"}], [{"group": "é"}], [{"source": "a", "error": "a"}], [{}, {}]])
async def test_a_plan_that_cannot_work_is_refused(rig, fields):
    with pytest.raises(ConfigError):
        build_broker(rig.url, {}, rig.health).plan([rig.subscription(**each) for each in fields])


async def test_publishing_places_keys_as_java_does(rig):
    broker = await rig.broker({"redrive.partitions": "12"})
    await broker.publish(rig.topic, Record(b"", b"foobar"))
    # Kafka's own tests give this murmur2 hash for the key.
    [record] = await rig.read(rig.topic, 1, partition=(-790332482 & 0x7FFFFFFF) % 12)
    assert record.key() == b"foobar"


async def test_publishing_keeps_its_order_through_a_full_client_queue(rig):
    await rig.fill(await rig.broker({"queue.buffering.max.messages": 20}), 300)
    assert [int(record.value()) for record in await rig.read(rig.topic, 300)] == list(range(300))


async def test_a_publish_that_cannot_succeed_has_a_typed_error(rig):
    with pytest.raises(Unroutable):
        await (await rig.broker(declare=False)).publish(rig.topic, Record(b""))
    broker = await rig.broker()
    with pytest.raises(TooLarge):
        await broker.publish(rig.topic, Record(bytes(2**21)))
    for topic, headers in (("a b", ()), (rig.topic, [("\udcff", b"")]), (rig.topic, [("a\0b", b"")])):
        with pytest.raises(PublishError, match="name"):
            await broker.publish(topic, Record(b"", None, headers))
    await broker.publish(rig.topic, Record(b"still works"))


def test_a_destination_that_is_the_source_by_name_is_refused():
    subscription = Subscription("orders", "billing", error=Queue("orders"))
    with pytest.raises(ConfigError, match="would loop"):
        build_broker("kafka://127.0.0.1:1", {}, Health()).plan([subscription])
