"""redrive's own records: in streams, or with `--state` in a database, as Amazon MQ needs."""

import asyncio

import pytest

from redrive import ConfigError
from redrive.brokers.choose import build_broker
from redrive.brokers.port import Log
from redrive.brokers.subscription import Subscription
from redrive.deadletters import DeadLetters, Filter
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health
from tests.rabbitmq.support import NO_RETRY, fail, fill, hold, numbers, until

# Nothing connects to these: planning does no I/O.
AMAZON = [
    "b-1.mq.eu-west-1.amazonaws.com",
    "B-1.MQ.us-east-2.on.aws.:5671",
    "127.0.0.1,b-1.mq.cn-north-1.amazonaws.com.cn",
]


@pytest.fixture
def state(postgres_database):
    return postgres_database


def streams_in(plan):
    return [resource.name for resource in plan if resource.settings.get("x-queue-type") == "stream"]


@pytest.mark.parametrize("host", AMAZON)
def test_amazon_mq_needs_state_and_gets_no_stream(host, state):
    url, subscriptions = f"amqps://u:p@{host}", [Subscription("orders", "g")]
    broker = build_broker(url, {}, Health())
    with pytest.raises(ConfigError, match=r"Amazon MQ warns.*--state"):
        broker.plan(subscriptions)
    assert broker.transport.store is None
    assert not streams_in(broker.transport.plan(subscriptions))
    broker = build_broker(url, {}, Health(), state=state)
    assert not streams_in(broker.plan(subscriptions))
    with pytest.raises(ConfigError, match="events is a stream, and Amazon MQ"):
        broker.plan([Subscription(Queue("events", type="stream"), "g")])


@pytest.mark.parametrize("host", ["ec2-1.eu-west-1.compute.amazonaws.com", "b.mq.x.on.aws.example"])
def test_other_hosts_keep_their_streams(host):
    plan = build_broker(f"amqps://u:p@{host}", {}, Health()).plan([Subscription("orders", "g")])
    assert streams_in(plan) == ["orders.g.journal", "orders.g.audit"]


async def test_with_state_crashes_and_discards_are_recorded_and_no_stream_is_declared(other, state):
    app = other.app(handler=fail, policy=NO_RETRY)
    async with app.running(other.url, state=state) as runtime:
        await fill(app, other.name, 1)
        await runtime.until_idle()
    other.publish(other.name, "", b"1")
    held = [await hold(other, app, 1, clean=False, state=state) for _ in range(3)]
    assert [delivery.suspect for [delivery] in held] == [False, False, True]
    async with other.broker(state=state) as broker:
        office = DeadLetters(broker, app.consumers)
        await office.discard(Filter(), by="operator")
        assert [entry.action.verb async for entry in office.audit()] == ["discard"]
    assert [other.exists(f"{other.name}.g.{ending}") for ending in ("error", "journal", "audit")] == [
        True,
        False,
        False,
    ]


async def test_a_stream_that_moves_to_state_keeps_its_position(other, state):
    stream = Queue(other.name, type="stream")
    for number, given in enumerate([None, state, state]):
        app = other.app(stream)
        async with app.running(other.url, state=given):
            await app.publish(stream, str(number), key="k")
            await until(lambda app=app, number=number: number in numbers(app))
        assert numbers(app) == [number]


async def test_a_log_is_read_from_a_position_and_its_lease_has_one_holder(other):
    log = Log.of(other.app().subscription, "audit")
    async with other.broker() as broker:
        store = broker.store
        assert [batch async for batch in store.read(log)] == []
        lease = await store.lease(log)
        assert lease.held
        assert await store.lease(log) is None
        await asyncio.gather(*(store.append(log, b"%d" % number) for number in range(2500)))
        entries = [entry async for batch in store.read(log) for entry in batch]
        assert [int(entry.data) for entry in entries] == list(range(2500))
        assert [entry async for batch in store.read(log, after=entries[9].position) for entry in batch] == entries[10:]
        await lease.release()
        assert not lease.held
        await (await store.lease(log)).release()


async def test_a_command_that_would_free_a_key_in_the_wrong_place_is_refused(other, state):
    """The consumer would never hear of the release, so the key would stay parked behind a letter that is gone."""

    async def discard(**given):
        async with other.broker(**given) as broker:
            return (await DeadLetters(broker, app.consumers).discard(Filter(), by="operator")).done

    app = other.app(handler=fail, policy=NO_RETRY)
    async with app.running(other.url, state=state) as runtime:
        await app.publish(other.name, "1", key="k")
        await runtime.until_idle()
    with pytest.raises(ConfigError, match="runs with --state"):
        await discard()
    assert not other.exists(f"{other.name}.g.audit")

    # The hold goes with the app when it moves.
    async with app.running(other.url) as runtime:
        await runtime.until_idle()
    with pytest.raises(ConfigError, match="runs without --state"):
        await discard(state=state)
    assert await discard() == 1
