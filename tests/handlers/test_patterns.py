"""Patterns as sources, in the test kit. tests/kafka/test_patterns.py has what needs a real broker."""

import re
import resource
from dataclasses import dataclass

import pytest

from redrive import App, BadMessage, ConfigError, Field, Message, Router
from redrive.telemetry.events import Noted

ORDERS = re.compile(r"orders\..*")


def recording(source=ORDERS, **settings):
    app, seen = App("shop"), []

    @app.consumer(source, **settings)
    async def record(body: str, message: Message):
        if body == "bad":
            raise BadMessage("bad")
        seen.append((message.source, body))

    return app, seen


def test_a_topic_that_appears_later_is_consumed_and_only_a_whole_name_matches(redrive_kit):
    app, seen = recording()
    kit = redrive_kit(app, members=2)
    kit.publish("orders.eu", "1")
    kit.run_until_idle()
    kit.publish("old.orders.us", "never")
    kit.publish("orders.us", "2")
    kit.run_until_idle()
    assert seen == [("orders.eu", "1"), ("orders.us", "2")]
    assert [tried.source for tried in kit.tries] == ["orders.eu", "orders.us"]


@pytest.mark.parametrize(
    "name",
    [
        *(f"orders.eu.other.{kind}" for kind in ("retry", "retry.5m", "retry.long", "invalid", "error", "parked")),
        *("orders.eu.other.audit", "other.redrive.control", "other.redrive.heartbeats", "__consumer_offsets", "dlt"),
    ],
)
def test_redrives_own_topics_never_match(redrive_kit, name):
    app, seen = recording(re.compile(".*"), error="dlt")
    kit = redrive_kit(app)
    kit.publish(name, "never")
    kit.publish("orders.error", "1")
    kit.run_until_idle()
    assert seen == [("orders.error", "1")]


def test_a_topic_that_is_only_named_like_ours_gets_one_warning(redrive_kit):
    app, _ = recording()
    kit = redrive_kit(app)
    for topic in ("orders.card.error", "orders.eu", "orders.us"):
        kit.publish(topic, "1")
        kit.run_until_idle()
    (warning,) = [event.text for _, event in kit.events if isinstance(event, Noted) and event.warning]
    assert "'orders.card.error'" in warning


def test_a_consumer_that_names_a_topic_and_then_the_first_pattern_take_it(redrive_kit):
    app, seen = recording()
    others = []

    @app.consumer(["orders.eu", re.compile(r".*\.us")])
    async def other(message: Message):
        others.append(message.source)

    kit = redrive_kit(app)
    for topic in ("orders.eu", "orders.us", "refunds.us"):
        kit.publish(topic, "1")
    kit.run_until_idle()
    assert (seen, sorted(others)) == ([("orders.us", "1")], ["orders.eu", "refunds.us"])


def test_a_matched_topic_parks_replays_and_quarantines(redrive_kit):
    app, seen = recording()
    kit = redrive_kit(app)
    fault = kit.fail(BadMessage("no"), source="orders.eu")
    kit.crash(source="orders.us")
    for topic, body in (("orders.eu", "1"), ("orders.eu", "2"), ("orders.us", "killer")):
        kit.publish(topic, body, key="a")
    kit.run_until_idle()
    letters = {letter.origin.source: letter for letter in kit.dead_letters()}
    assert (sorted(letters), len(kit.parked()), seen) == (["orders.eu", "orders.us"], 1, [])
    fault.end()
    kit.replay(letters["orders.eu"])
    kit.run_until_idle()
    assert seen == [("orders.eu", "1"), ("orders.eu", "2")]


def test_a_pattern_raises_the_usual_limit_on_open_files(redrive_kit, monkeypatch):
    limits = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 4096))
    monkeypatch.setattr(resource, "setrlimit", lambda _, limit: limits.append(limit))
    redrive_kit(recording()[0]).run_until_idle()
    assert limits == [(4096, 4096)]


def test_a_routers_dispatcher_takes_a_pattern(redrive_kit):
    @dataclass
    class Paid:
        id: str

    app, router, seen = App("shop"), Router(), []
    app.include(router)
    orders = router.dispatcher(ORDERS, by=Field("type"))

    @orders.on("paid")
    def paid(order: Paid, message: Message):
        seen.append((message.source, order.id))

    kit = redrive_kit(app)
    kit.publish("orders.eu", {"type": "paid", "id": "a"})
    kit.run_until_idle()
    assert (seen, len(app.consumers)) == ([("orders.eu", "a")], 1)


@pytest.mark.parametrize(
    ("source", "settings", "said"), [(re.compile(b"a"), {}, "from text"), (ORDERS, {"retry": "again"}, "retry=")]
)
def test_a_pattern_that_cannot_work_is_refused(source, settings, said):
    with pytest.raises(ConfigError, match=said):
        recording(source, **settings)


@pytest.mark.parametrize("url", ["sqlite:///{folder}/broker.db", "amqp://127.0.0.1:{port}"])
async def test_another_broker_stops_start_up_without_connecting(url, tmp_path, closed_port):
    app, _ = recording()
    with pytest.raises(ConfigError, match=r"/orders\\\.\.\*/ is a pattern, and only Kafka .* list of their names"):
        await app.running(url.format(folder=tmp_path, port=closed_port)).__aenter__()
