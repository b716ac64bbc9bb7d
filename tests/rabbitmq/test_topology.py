"""Who declares what, and what start-up says about it."""

import json
import subprocess
import sys
from contextlib import aclosing

import pytest

from redrive import Backoff, ConfigError, DeadLetter, Policy, PublishRefused, RetryLater, Rule
from redrive.brokers.choose import build_broker
from redrive.brokers.subscription import Subscription
from redrive.rabbitmq import Exchange, Queue
from redrive.telemetry.health import Health
from tests.rabbitmq.support import NO_RETRY, bodies, fail, until

LATER = Policy(Rule(Exception, RetryLater(1, Backoff(0.05)), DeadLetter()))
OFFLINE = build_broker("amqp://127.0.0.1:1/", {}, Health())


def owned_elsewhere(name, *, declare):
    dead = Exchange(f"{name}.dlx", "update", type="direct")
    return Queue(
        name,
        type="classic",
        bind=Exchange(f"{name}.events", "update"),
        arguments={"x-dead-letter-exchange": dead.name, "x-dead-letter-routing-key": "update"},
        dead_letters=Queue(f"{name}.dlq", type="classic", bind=dead, declare=declare),
        declare=declare,
    )


def test_the_public_names_need_no_pika():
    code = "import sys, redrive.rabbitmq; sys.exit('pika' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_checking_names_what_is_missing_and_creates_nothing(other):
    app = other.app(policy=LATER)
    async with other.broker(declare="false") as broker:
        faults = (await broker.apply([app.subscription])).faults
        assert (await broker.check([app.subscription])).faults == faults
    for name in (f"exchange {other.name} ", f"queue {other.name}.g ", f"queue {other.name}.g.retry.50ms "):
        assert any(f"{name}does not exist" in fault for fault in faults)


async def test_the_defaults_give_up_no_promise(other):
    app = other.app(policy=LATER)
    async with other.broker() as broker:
        findings = await broker.apply([app.subscription])
    assert (findings.faults, findings.notes) == ([], [])


async def test_a_mismatch_names_the_queue_the_argument_and_both_values(other):
    other.declare(other.name, x_max_length=5)
    app = other.app(Queue(other.name, arguments={"x-max-length": 7}, declare=False))
    with pytest.raises(
        ConfigError, match=f"{other.name} differs: x-max-length is '5' on the broker and '7' in the app"
    ):
        await app.running(other.url).__aenter__()


async def test_a_queue_of_someone_elses_is_never_declared(other):
    with pytest.raises(ConfigError, match=f"queue {other.name} does not exist. Check the name"):
        await other.app(Queue(other.name, declare=False)).running(other.url).__aenter__()


@pytest.mark.parametrize(("real", "said"), [("stream", None), ("stream", "quorum"), ("quorum", "stream")])
async def test_a_stream_is_never_read_as_a_queue_nor_a_queue_as_a_stream(other, real, said):
    """As a queue, a stream would give only what is published while the app runs."""
    other.declare(other.name, x_queue_type=real)
    with pytest.raises(ConfigError, match=f"{other.name} is {'a' if real == 'stream' else 'not a'} stream"):
        async with other.app(Queue(other.name, type=said, declare=False)).running(other.url):
            pass


async def test_an_argument_that_rabbitmq_refuses_is_not_blamed_on_permissions(other):
    with pytest.raises(ConfigError, match=r"invalid arg 'x-message-ttl'.*Correct its settings"):
        await other.app(Queue(other.name, arguments={"x-message-ttl": "soon"})).running(other.url).__aenter__()


async def test_start_up_lists_what_it_cannot_verify_about_a_foreign_queue(other):
    other.declare(other.name)
    async with other.broker() as broker:
        notes = " ".join((await broker.apply([other.app(Queue(other.name, declare=False)).subscription])).notes)
    for words in ("single active consumer", "consumer time-out", "delivery limit", "Could not verify"):
        assert words in notes


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"source": Queue("q", type="stream", dead_letters="d")}, "a stream cannot dead-letter"),
        ({"source": Queue("q", type="classic", auto_ack=True, dead_letters="d")}, "nothing to reject"),
        ({"source": Queue("q", type="stream", max_length=5)}, "limited by size"),
        ({"source": Queue("q", arguments={"x": object()})}, "arguments must map"),
        ({"source": "s", "error": Queue("e", type="stream")}, "durable quorum or classic"),
        ({"source": "s", "retry": Exchange("r")}, "cannot be read"),
        ({"source": "s", "delays": (1e9,)}, "over a year"),
        ({"source": "s" * 243}, "too long"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_no_connection(settings, words):
    with pytest.raises(ConfigError, match=words):
        OFFLINE.plan([Subscription(group="g", **settings)])


def test_two_consumers_may_not_share_a_queue():
    with pytest.raises(ConfigError, match="Two consumers would read the queue q"):
        OFFLINE.plan([Subscription(Queue("q"), "g"), Subscription(Queue("q"), "h")])


async def test_failures_are_rejected_to_the_owners_exchange_and_can_be_listed(other):
    name = other.name
    with other.channel() as channel:
        channel.exchange_declare(f"{name}.events", "topic", durable=True)
        channel.exchange_declare(f"{name}.dlx", "direct", durable=True)
        arguments = {"x-dead-letter-exchange": f"{name}.dlx", "x-dead-letter-routing-key": "update"}
        for queue, exchange, given in ((name, "events", arguments), (f"{name}.dlq", "dlx", None)):
            channel.queue_declare(queue, durable=True, arguments=given)
            channel.queue_bind(queue, f"{name}.{exchange}", "update")

    async def fail_odd(message):
        if int(message.body) % 2:
            await fail(message)

    app = other.app(owned_elsewhere(name, declare=False), fail_odd, policy=NO_RETRY, park_for=0)
    async with app.running(other.url, topology="check") as runtime:
        for number in range(6):
            await app.publish(Exchange(f"{name}.events", "update"), str(number))
        await runtime.until_idle()
    await until(lambda: other.count(f"{name}.dlq") == 3)
    letters = await other.letters(app)
    assert [(it.body, it.failure.error_type, it.headers) for it in letters] == [
        (body, "rabbitmq.rejected", ()) for body in (b"1", b"3", b"5")
    ]
    async with other.broker() as broker:
        assert not (await broker.apply([other.app(owned_elsewhere(name, declare=True)).subscription])).faults


async def test_nothing_is_rejected_while_the_dead_letter_queue_is_missing(other):
    app = other.app(owned_elsewhere(other.name, declare=True), fail, policy=NO_RETRY)
    async with app.running(other.url) as runtime:
        other.delete(f"{other.name}.dlq")
        await app.publish(Queue(other.name), b"x")
        assert "would lose it" in (await until(runtime.problems))[0]
    await until(lambda: other.count(other.name) == 1)


@pytest.mark.xdist_group("own-rabbitmq")
async def test_an_operator_imports_the_definitions_and_the_app_needs_no_configure_permission(own, own_server, tmp_path):
    app, host = own.app(handler=fail, policy=LATER), f"{own.name}/v"
    url = f"amqp://{own.name}:secret@127.0.0.1:{own_server.port}/{own.name}%2Fv"
    definitions = build_broker(url, {}, Health()).transport.definitions([app.subscription])
    rights = {"user": own.name, "vhost": host, "configure": "^$", "read": ".*", "write": "^(?!closed)"}
    definitions |= {"vhosts": [{"name": host}], "permissions": [rights]}
    definitions["users"] = [{"name": own.name, "password": "secret", "tags": []}]
    (tmp_path / "all.json").write_text(json.dumps(definitions))
    own_server.ctl("import_definitions", str(tmp_path / "all.json"))
    own.url = url
    await until(
        lambda: (
            f"{own.name}.g.retry\t{own.name}.g.retry"
            in own_server.ctl("list_bindings", "-p", host, "source_name", "destination_name")
        )
    )

    async with app.running(url, topology="check") as runtime:
        await app.publish(own.name, b"x")
        await runtime.until_idle()
        with pytest.raises(PublishRefused, match="ACCESS_REFUSED"):
            await app.publish("closed", b"x")
        notes = (await runtime.broker.check([app.subscription])).notes
        async with aclosing(runtime.broker.letter_box(app.subscription).scan(changing=True)) as batches:
            assert await anext(batches)
    assert bodies(app) == [b"x", b"x"]
    assert [letter.body for letter in await own.letters(app)] == [b"x"]
    assert any(note.startswith(f"Could not verify the type and arguments of {own.name}.g,") for note in notes)
    with pytest.raises(ConfigError, match=r"could not be declared .*configure"):
        await own.app(group="h").running(url).__aenter__()
