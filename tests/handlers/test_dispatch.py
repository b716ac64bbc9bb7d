"""Routers, lists of topics, and dispatch by type."""

import enum
import json
import logging
import threading

import msgspec
import pydantic
import pytest

from redrive import (
    App,
    ConfigError,
    DeadLetter,
    Field,
    Header,
    Message,
    Policy,
    Retry,
    RetryLater,
    Router,
    RoutingKey,
    Rule,
)
from redrive.codecs import CloudEvent, CloudEvents, Protobuf


class Paid(msgspec.Struct):
    id: int


class Shipped(pydantic.BaseModel):
    type: str
    id: int


async def nothing() -> None: ...


def test_a_router_s_consumers_run_in_the_app_that_includes_it_whichever_is_declared_first(redrive_kit):
    seen, outer, inner, app = [], Router(), Router(), App("shop")

    def note(message: Message):
        seen.append(message.source)

    inner.consumer(["a", "b"], concurrency=3)(note)
    outer.include(inner)
    app.include(outer)
    inner.consumer("late")(note)
    kit = redrive_kit(app)
    for topic in ("a", "b", "late"):
        kit.publish(topic, 1)
    kit.run_until_idle()
    assert sorted(seen) == ["a", "b", "late"]
    found = [(consumer.name, consumer.subscription.concurrency) for consumer in app.consumers]
    assert found == [("a.shop", 3), ("b.shop", 3), ("late.shop", 64)]


def test_a_key_keeps_its_order_across_types_whose_handlers_are_plain_and_async(redrive_kit):
    app, seen, threads = App("shop"), [], {}
    orders = app.dispatcher("orders", by=Field("type"))

    @orders.on("paid")
    async def paid(order: Paid):
        threads["paid"] = threading.current_thread()
        seen.append(order)

    @orders.on("shipped")
    def shipped(order: Shipped):
        threads["shipped"] = threading.current_thread()
        seen.append(order)

    kit = redrive_kit(app)
    kit.fail(ValueError, times=2, when=lambda tried: b"1" in tried.body or b"0" in tried.body)
    for number, kind in enumerate(["paid", "shipped", "paid"]):
        kit.publish("orders", {"type": kind, "id": number}, key="a")
    kit.run_until_idle()
    assert seen == [Paid(0), Shipped(type="shipped", id=1), Paid(2)]
    assert threads["paid"] is threading.current_thread() is not threads["shipped"]


def test_each_type_climbs_its_own_policy_and_the_broker_is_asked_for_every_delay(redrive_kit):
    app = App("shop")
    orders = app.dispatcher(
        "orders", by=Header("type"), policy=Policy(Rule(ValueError, RetryLater(1, 5), DeadLetter()))
    )
    orders.on("usual")(nothing)
    orders.on("patient", policy=Policy(Rule(ValueError, Retry(2, 1), RetryLater(2, 60), DeadLetter())))(nothing)
    assert app.consumers[0].subscription.delays == (5, 60)
    kit = redrive_kit(app)
    kit.fail(ValueError)
    for kind in ("usual", "patient"):
        kit.publish("orders", kind, headers={"type": kind})
    kit.run_until_idle()
    assert {letter.body: letter.failure.tries.failed for letter in kit.dead_letters()} == {b"usual": 2, b"patient": 5}


class Kind(enum.Enum):
    PAID = "paid"


@pytest.mark.parametrize("by", [Field("event-type"), Header("type"), lambda message: message.headers["type"]])
def test_an_unknown_type_is_skipped_counted_and_logged_once(redrive_kit, caplog, by):
    app = App("shop")
    app.dispatcher("orders", by=by).on(Kind.PAID)(nothing)
    kit = redrive_kit(app)
    for kind in ("new", "paid", "new"):
        kit.publish("orders", {"event-type": kind}, key="a", headers={"type": kind})
    kit.run_until_idle()
    assert [tried.outcome for tried in kit.tries] == ["skipped", "succeeded", "skipped"]
    assert app.runtime.engines[0]._counts.skipped == 2
    assert caplog.text.count("no handler takes the type 'new'") == 1


def test_odd_and_countless_unknown_types_cannot_flood_or_forge_the_log(redrive_kit, caplog):
    app = App("shop")
    app.dispatcher("orders", by=Field("type")).on("paid")(nothing)
    kit = redrive_kit(app)
    for kind in ["secret" * 100_000, "a\nforged line", *range(300)]:
        kit.publish("orders", {"type": kind}, key="a")
    kit.run_until_idle()
    lines = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert len(lines) == 100
    assert lines[-1].endswith("will only be counted.")
    assert not any("secret" in line or "\n" in line for line in lines)
    assert not kit.dead_letters()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"type": "new"}, "No handler takes the type 'new'"),
        ({"id": 1}, "the field 'type' is missing"),
        (None, "the field 'type' is missing"),
        ({"type": ["secret"]}, "$.type"),
        ({"type": True}, "$.type"),
        ([1], "Expected `object"),
    ],
)
def test_a_message_without_a_usable_type_is_invalid_and_says_so(redrive_kit, body, complaint):
    app = App("shop")
    app.dispatcher("orders", by=Field("type"), unknown="invalid").on(1)(nothing)
    kit = redrive_kit(app)
    kit.publish("orders", body)
    kit.run_until_idle()
    (letter,) = kit.dead_letters()
    assert letter.kind == "invalid"
    assert complaint in letter.failure.error_message
    assert "secret" not in letter.failure.traceback


def test_the_routing_key_chooses_the_handler(redrive_kit):
    app = App("shop")
    app.dispatcher("orders", by=RoutingKey()).on("order.paid")(nothing)
    kit = redrive_kit(app)
    for routing_key in ("order.paid", "order.new", None):
        kit.publish("orders", 1, key="a", routing_key=routing_key)
    kit.run_until_idle()
    assert [tried.outcome for tried in kit.tries] == ["succeeded", "skipped", "failed"]
    assert "the routing key is missing" in kit.dead_letters()[0].failure.error_message


def test_a_cloud_event_is_dispatched_by_its_own_type_in_both_modes(redrive_kit):
    app, seen = App("shop"), []

    @app.dispatcher("orders", by=Field("type"), codec=CloudEvents()).on("order.shipped")
    async def shipped(order: Shipped):
        seen.append(order.id)

    kit = redrive_kit(app)
    for number, structured in enumerate([False, True]):
        event = CloudEvent(type="order.shipped", source="/depot", data={"type": "parcel", "id": number})
        kit.publish("orders", event, key="a", codec=CloudEvents(structured=structured))
    kit.run_until_idle()
    assert seen == [0, 1]


async def test_a_broker_without_routing_keys_stops_start_up(tmp_path):
    app = App("shop")
    app.dispatcher("orders", by=RoutingKey()).on("order.paid")(nothing)
    with pytest.raises(ConfigError, match="only RabbitMQ has routing keys"):
        async with app.running(f"sqlite:///{tmp_path}/broker.db"):
            pass


def two_handlers(app):
    orders = app.dispatcher("orders", by=Field("type"))
    orders.on("paid")(nothing)
    orders.on(Kind.PAID)(nothing)


def misspelt_field(app):
    @app.dispatcher("orders", by=Field("tpye")).on("shipped")
    def shipped(order: Shipped): ...


def circle(app):
    one, other = Router(), Router()
    one.include(other)
    other.include(one)
    app.include(one)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (two_handlers, "nothing and nothing both handle the type 'paid'"),
        (misspelt_field, r"reads the field 'tpye'.*Write Field\('type'\)"),
        (circle, "includes itself"),
        (lambda app: app.include(App("other")), "include takes a Router"),
        (lambda app: app.consumer([]), "list of sources is empty"),
        (lambda app: app.consumer(["a", "a"])(nothing), "nothing is registered twice for 'a'"),
        (lambda app: Router().consumer("a", concurrency=0), "concurrency"),
        (lambda app: app.dispatcher("a", by=Field("type")), "has no handlers"),
        (lambda app: app.dispatcher("a", by=Field("type"), codec=Protobuf()), "Protobuf cannot read one field"),
        (lambda app: app.dispatcher("a", by="type"), "by must be Field"),
        (lambda app: app.dispatcher("a", by=RoutingKey), "by must be Field"),
        (lambda app: app.dispatcher("a", by=Field("type"), unknown="drop"), "unknown must be"),
        (lambda app: app.dispatcher("a", by=Header("type")).on(1), "would never match"),
        (lambda app: app.dispatcher("a", by=Header("type")).on(nothing), "on takes a type"),
    ],
)
def test_a_mistake_stops_start_up(mistake, complaint):
    app = App("shop")
    with pytest.raises(ConfigError, match=complaint):
        mistake(app)
        app.running("sqlite:///unused.db")


explained = App("shop")
_orders = explained.dispatcher("orders", by=Field("type"))
_orders.on("new")(nothing)
_orders.on("paid", policy=Policy(Rule(KeyError, RetryLater(2, 60))))(nothing)


def test_explain_shows_the_policy_of_each_type(capsys):
    from redrive.cli.commands.explain import explain

    explain(f"{__name__}:explained", as_json=True)
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (records[0]["rule"], records[0]["matches"]) == ("Type 'paid': rule 1", "KeyError")
    assert "Other messages: default rule" in [record.get("rule") for record in records]
    warnings = [record["text"] for record in records if record["kind"] == "warning"]
    assert warnings[0].startswith("Type 'paid': Rule 1 (KeyError) uses RetryLater")
