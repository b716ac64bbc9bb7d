"""Options, TLS, SASL and a broker that goes away."""

import asyncio
import socket

import pytest
from confluent_kafka.admin import AdminClient

from redrive.brokers.choose import build_broker
from redrive.brokers.records import Record
from redrive.errors import BrokerUnreachable, ConfigError, PublishTimedOut
from redrive.telemetry.health import Health
from tests.kafka.rig import Rig, until
from tools.servers import Kafka

pytestmark = pytest.mark.xdist_group("kafka-connections")


@pytest.fixture(scope="module")
def server():
    """With a stock broker's shortest session, and a lower limit on commit metadata."""
    with Kafka({"group.min.session.timeout.ms": 6000, "offset.metadata.max.bytes": 300}, sasl_ssl=True) as server:
        yield server


def secure(server):
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.username": server.username,
        "sasl.password": server.password,
        "ssl.ca.location": str(server.certificates.ca),
    }


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("", {}, "HOST:PORT"),
        ("127.0.0.1:hunter2", {}, "HOST:PORT"),
        ("127.0.0.1:1,127.0.0.1:70000", {}, "Address 2"),
        ("user:hunter2@127.0.0.1:1", {}, "sasl.password"),
        ("127.0.0.1:1", {"sasl.pasword": "hunter2"}, "sasl.pasword"),
        ("127.0.0.1:1", {"batch.size": "big"}, "batch.size"),
        ("127.0.0.1:1", {"enable.auto.commit": "True"}, "before they are handled"),
        ("127.0.0.1:1", {"acks": 1}, "could be lost"),
        ("127.0.0.1:1", {"delivery.timeout.ms": "0"}, "1 or more"),
        ("127.0.0.1:1", {"redrive.partitions": "many"}, "whole number"),
    ],
)
def test_a_bad_url_or_option_is_refused_with_its_cause(address, options, cause, capfd):
    with pytest.raises(ConfigError, match=cause) as refusal:
        build_broker(f"kafka://{address}", options, Health())
    assert "hunter2" not in str(refusal.value)
    assert capfd.readouterr().err == ""


async def test_an_unreachable_broker_is_named(capfd):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        broker = build_broker(f"kafka://{address}", {}, Health())
        with pytest.raises(BrokerUnreachable, match=f"{address}.*refused"):
            await broker.open()
        await broker.close()
    assert capfd.readouterr().err == ""


async def test_sasl_over_tls(server):
    async with Rig(server.url) as rig:
        rig.url = server.sasl_ssl_url
        broker = await rig.broker(secure(server))
        await rig.fill(broker, 3)
        assert len(await (await rig.tap(broker)).drain()) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sasl.password": "hunter2"}, "sasl.password"),
        ({"ssl.ca.location": "probe"}, "certificate"),
        ({"ssl.ca.location": "/no/such/file"}, "ssl.ca.location"),
    ],
)
async def test_a_wrong_credential_is_one_clear_error(server, change, cause, capfd):
    broker = build_broker(server.sasl_ssl_url, secure(server) | change, Health())
    with pytest.raises(ConfigError, match=cause) as refusal:
        await broker.open()
    await broker.close()
    assert "hunter2" not in str(refusal.value) and server.password not in str(refusal.value)
    assert capfd.readouterr().err == ""


async def test_a_session_that_the_broker_refuses_stops_the_app(server):
    async with Rig(server.url) as rig:
        tap = await rig.tap(await rig.broker({"session.timeout.ms": "1000"}))
        with pytest.raises(ConfigError, match=r"session\.timeout\.ms"):
            await tap.take(1)


async def test_a_lower_metadata_limit_only_shortens_the_range(server):
    async with Rig(server.url) as rig:
        broker = await rig.broker()
        await rig.fill(broker, 5000)
        tap = await rig.tap(broker)
        deliveries = await tap.take(5000)
        unfinished = {each.position for each in deliveries if pow(each.position, 5, 7919) % 2}
        tap.feed.settle([each for each in deliveries if each.position not in unfinished])
        await tap.feed.close()
        assert "delivered again" in rig.notes()
        again = {each.position for each in await (await rig.tap(broker)).drain()}
        assert unfinished < again and len(again) < 4900


async def test_the_watch_on_the_cluster_always_names_a_topic(rig, monkeypatch):
    """An answer with no topics aborts the process if it comes from a broker that is shutting down."""
    broker = await rig.broker()
    await rig.fill(broker, 1)
    asked = []
    for method in ("describe_cluster", "describe_topics"):

        def spy(*arguments, method=method, real=getattr(AdminClient, method), **options):  # noqa: B008
            asked.append(method)
            return real(*arguments, **options)

        monkeypatch.setattr(AdminClient, method, spy)
    await until(lambda: asked)
    assert asked[0] == "describe_topics"


async def test_work_goes_on_after_the_broker_restarts(server, capfd):
    async with Rig(server.url) as rig:
        broker = await rig.broker({"delivery.timeout.ms": 3000})
        await rig.fill(broker, 10)
        tap = await rig.tap(broker)
        before = await tap.take(10)
        assert await tap.feed.backlog() == 10
        await asyncio.to_thread(server.stop)
        try:
            tap.feed.settle(before[1:])
            with pytest.raises(PublishTimedOut):
                await broker.publish(rig.topic, Record(b"never"))
            await until(lambda: any(str(server.port) in text for text in rig.health.not_ready()))
        finally:
            await asyncio.to_thread(server.start)
        tap.feed.settle(before[:1])
        await until(lambda: not rig.health.not_ready())
        await rig.fill(await rig.broker(), 1)
        after = await tap.drain()
        # The first is delivered again if the partition was lost before it was settled.
        assert [each.position for each in after] in ([10], [0, 10])
        await broker.publish(rig.topic, Record(b"again"))
    assert capfd.readouterr().err == ""
