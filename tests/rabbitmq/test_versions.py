"""What RabbitMQ changed after 4.2.5, simulated on 4.2.5."""

import pytest

from redrive import Backoff, ConfigError, DeadLetter, Policy, RetryLater, Rule
from redrive.brokers.choose import build_broker
from redrive.brokers.subscription import Subscription
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health
from tests.rabbitmq.proxy import Proxy
from tests.rabbitmq.support import NO_RETRY, Other, bodies, fail, texts, until


async def test_classic_queues_are_declared_on_4_3_2(other):
    app = other.app(Queue(other.name, type="classic"), retry=Queue(f"{other.name}.again", type="classic"))
    async with Proxy(other.url, "4.3.2").running() as url, app.running(url) as runtime:
        await app.publish(Queue(other.name), b"x")
        await runtime.until_idle()
    assert bodies(app) == [b"x"]


@pytest.mark.parametrize(("options", "has_timeout"), [({}, True), ({"server_version": "4.3"}, False)])
def test_definitions_are_printed_for_the_version_that_is_named(options, has_timeout):
    broker = build_broker("amqp://127.0.0.1:1/", options, Health())
    queues = broker.transport.definitions([Subscription(Queue("q", type="classic"), "g")])["queues"]
    timed = {queue["name"] for queue in queues if "x-consumer-timeout" in queue["arguments"]}
    assert timed == ({"q", "q.g.retry", "q.g.parked"} if has_timeout else {"q.g.retry", "q.g.parked"})


@pytest.mark.xdist_group("own-rabbitmq")
async def test_a_transient_queue_that_the_server_forbids_stops_start_up(own):
    app = own.app(Queue(own.name, type="classic", durable=False))
    with pytest.raises(ConfigError, match=f"{own.name}: this RabbitMQ allows durable=False only with exclusive=True"):
        await app.running(own.url).__aenter__()


async def test_an_app_runs_where_every_passive_declare_is_refused(other):
    """So it is on 4.2.6 and 4.3.0, for a user who may not configure."""
    app = other.app(handler=fail, policy=Policy(Rule(Exception, RetryLater(1, Backoff(0.05)), DeadLetter())))
    async with other.broker() as broker:
        await broker.apply([app.subscription])
    async with Proxy(other.url, "4.2.6", unseen=".").running() as url:
        async with app.running(url, topology="check") as runtime:
            await app.publish(other.name, b"x")
            await until(lambda: other.count(f"{other.name}.g.error") and not runtime.held())
            feed = runtime.engines[0].feed
            said = texts(runtime)
            await feed.flush()
            with pytest.raises(ConfigError, match="Counting needs a permission"):
                await runtime.until_idle()
            assert not any("Not consuming" in text for text in said)
        assert bodies(app) == [b"x", b"x"]
        other.delete(f"{other.name}.g.error")
        async with Other(url).broker() as broker:
            [fault] = (await broker.check([app.subscription])).faults
        assert f"queue {other.name}.g.error does not exist" in fault


async def test_replays_are_read_where_every_passive_declare_is_refused(other):
    app = other.app(Queue(other.name))
    async with other.broker() as broker:
        await broker.apply([app.subscription])
    other.publish("", f"{other.name}.g.retry", b"replayed")
    async with Proxy(other.url, "4.3.0", unseen=".").running() as url, app.running(url, topology="check"):
        await until(lambda: bodies(app) == [b"replayed"])


async def test_failures_are_rejected_to_an_exchange_that_this_user_may_not_see(other):
    exchange, queue = f"{other.name}.dead", f"{other.name}.dead.letters"
    other.declare(queue)
    with other.channel() as channel:
        channel.exchange_declare(exchange, "fanout", durable=True)
        channel.queue_bind(queue, exchange)
    source = Queue(other.name, type="classic", arguments={"x-dead-letter-exchange": exchange}, dead_letters=queue)
    app = other.app(source, fail, policy=NO_RETRY)
    async with Proxy(other.url, "4.3.5", unseen="dead", unreadable="dead").running() as url:
        runtime = app.running(url)
        said = texts(runtime)
        async with runtime:
            await app.publish(Queue(other.name), b"x")
            await until(lambda: other.count(queue) == 1)
    assert any(f"may not ask whether these exist: {exchange}, {queue}." in text for text in said)
