"""The limits of Event Hubs and Confluent Cloud. A local broker stands in for them: neither is ever contacted."""

import time
from concurrent.futures import Future
from itertools import pairwise

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource

from redrive.brokers.kafka.consuming.poller import Poller
from redrive.brokers.kafka.options import Options
from redrive.brokers.records import Record
from redrive.errors import TooLarge
from tests.kafka.rig import answer, failure

# On a plain listener the client ignores the user name, but redrive knows Event Hubs by it.
AS_EVENT_HUBS = {"sasl.username": "$ConnectionString"}


@pytest.mark.parametrize(
    ("address", "given", "session"),
    [
        ("example.servicebus.windows.net:9093", {}, 30_000),
        ("Example.ServiceBus.UsGovCloudApi.net:9093,other.example", {}, 30_000),
        ("alias.example:9093", AS_EVENT_HUBS, 30_000),
        ("example.servicebus.windows.net:9093", {"session.timeout.ms": 45_000}, 45_000),
        ("example.servicebus.windows.net.example:9093", {}, 6000),
    ],
)
def test_event_hubs_is_recognised_with_no_connection(address, given, session):
    assert Options(f"kafka://{address}", given).member("group", "topic")["session.timeout.ms"] == session


def test_every_client_of_event_hubs_keeps_its_connections_alive():
    options = Options("kafka://alias.example:9093", AS_EVENT_HUBS)
    for settings in (options.admin(print), options.producer(), options.reader("g"), options.member("g", "t")):
        assert settings["socket.keepalive.enable"] is True
        assert max(settings["connections.max.idle.ms"], settings["metadata.max.age.ms"]) < 240_000


async def test_event_hubs_gets_at_most_four_commits_a_second_even_when_each_is_urgent(rig, monkeypatch):
    times, commit = [], Poller.commit

    def timed(poller, offsets):
        if offsets[0].topic == rig.topic:
            times.append(time.monotonic())
        return commit(poller, offsets)

    monkeypatch.setattr(Poller, "commit", timed)
    broker = await rig.broker(AS_EVENT_HUBS)
    await rig.fill(broker, 5)
    tap = await rig.tap(broker)
    for delivery in await tap.take(5):
        tap.feed.settle([delivery])
        await tap.feed.flush()
    assert len(times) > 5 and min(later - earlier for earlier, later in pairwise(times)) >= 0.25


async def test_a_message_that_would_make_event_hubs_hang_up_is_refused_at_once(rig):
    await rig.create(rig.topic, config={"max.message.bytes": "5000000"})
    broker = await rig.broker(AS_EVENT_HUBS)
    await broker.publish(rig.topic, Record(bytes(1_040_000)))
    with pytest.raises(TooLarge, match=r"option message\.max\.bytes"):
        await broker.publish(rig.topic, Record(bytes(1_046_528)))


async def test_a_tier_without_compaction_is_refused_with_the_way_out(rig, monkeypatch):
    create_topics = AdminClient.create_topics

    def uncompacted(client, topics, **keywords):
        answers = {}
        for topic in topics:
            if topic.config.get("cleanup.policy") == "compact":
                answers[topic.topic] = Future()
                answers[topic.topic].set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION, "No.")))
            else:
                answers |= create_topics(client, [topic], **keywords)
        return answers

    monkeypatch.setattr(AdminClient, "create_topics", uncompacted)
    broker = await rig.broker(AS_EVENT_HUBS)
    fault = (await broker.apply([rig.subscription()])).faults[0]
    assert rig.name("parked") in fault and "compacted" in fault and "park_for=0" in fault
    await rig.fill(broker, 1)
    assert len(await (await rig.tap(broker, park_for=0)).take(1)) == 1


async def test_failure_topics_take_their_sources_size_where_the_service_caps_it(rig, monkeypatch):
    cap, create_topics = 2**21, AdminClient.create_topics

    def capped(client, topics, **keywords):
        """Refuses as Confluent Cloud's topic policy does, and passes the rest to the broker."""
        answers = {}
        for topic in topics:
            if (size := int(topic.config.get("max.message.bytes", 0))) > cap:
                text = f"Config property 'max.message.bytes' with value '{size}' exceeded max limit of {cap}."
                answers[topic.topic] = Future()
                answers[topic.topic].set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION, text)))
            else:
                answers |= create_topics(client, [topic], **keywords)
        return answers

    monkeypatch.setattr(AdminClient, "create_topics", capped)
    await rig.create(rig.topic, config={"max.message.bytes": str(cap)})
    broker = await rig.broker()
    tap = await rig.tap(broker)
    [settings] = await answer(rig.admin.describe_configs([ConfigResource("topic", rig.name("error"))]))
    assert settings["max.message.bytes"].value == str(cap)
    await broker.publish(rig.topic, Record(bytes(cap - 100)))
    await tap.feed.forward(*await tap.take(1), "error", failure())
    assert [len(each.body) async for batch in broker.dead_letters(rig.subscription()) for each in batch] == [cap - 100]
