import asyncio
import sqlite3
from contextlib import closing

import pytest
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from redrive import App, Batch, Message, Policy, Retry, RetryLater, Rule, TimedOut
from redrive.deadletters import DeadLetters, Filter
from redrive.outbox import Outbox
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres", "kafka", "rabbitmq"])
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global one can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


async def test_one_trace_follows_a_message_through_retries_and_a_replay(spans, broker):  # noqa: F811
    app, topic = broker.app(redact=r"card \d+"), broker.topic

    @app.consumer(topic, policy=Policy(Rule(Exception, Retry(1, 0), RetryLater(1, 0.05))))
    async def bill(message: Message):
        if not message.replayed:
            raise ValueError("card 4111222233334444 at https://pay/x?secret-query")

    await broker.fill(app, ["secret-body"], key="secret-key")
    async with broker.running(app) as runtime:
        await broker.idle(runtime)
        await DeadLetters(runtime.broker, app.consumers).replay(Filter(), by="ann", trial=0)
        await broker.idle(runtime)

    sent, *later = sorted(spans(), key=lambda span: span.start_time)
    tried, stem = f"process {topic}", f"send {topic}.{app.name}"
    assert [span.name for span in later] == [tried, tried, f"{stem}.retry", tried, f"{stem}.error", tried]
    assert {(span.context.trace_id, span.parent.span_id) for span in later} == {sent.context[:2]}
    assert [span.attributes.get("error.type") for span in later if span.name == tried] == [*["ValueError"] * 3, None]
    assert later[-1].attributes["redrive.replayed"]
    system = runtime.broker.transport.name
    assert {span.attributes["messaging.system"] for span in spans()} == {system}
    assert len({span.attributes["messaging.message.id"] for span in later}) == 1
    assert ("messaging.kafka.offset" in later[0].attributes) is (system == "kafka")
    assert later[0].status.description == "*** at https://pay/x?***"
    assert not any("secret" in span.to_json() or "4111222233334444" in span.to_json() for span in spans())


async def test_what_a_plain_handler_publishes_joins_its_trace(spans, url):
    app = App("billing")

    @app.consumer("orders")
    def bill(message: Message):
        app.publish_sync("receipts", 1, headers=message.headers.items())

    @app.consumer("receipts", timeout=0.05, policy=Policy(Rule(TimedOut, Retry(0))))
    async def file(message: Message):
        assert len(message.headers.get_all("traceparent")) == 1
        await asyncio.Event().wait()

    async with app.running(url) as runtime:
        await app.publish("orders", 1, headers={"traceparent": b"\xff-not-one"})
        await runtime.until_idle()
    by_name = {span.name: span for span in spans()}
    chain = [by_name[name] for name in ("send orders", "process orders", "send receipts", "process receipts")]
    assert [span.parent.span_id for span in chain[1:]] == [span.context.span_id for span in chain[:-1]]
    assert chain[-1].attributes["error.type"] == "TimedOut"


@pytest.mark.parametrize("only_baggage", [False, True])
async def test_baggage_reaches_each_handler_down_the_line_by_the_configured_propagators(
    spans, url, monkeypatch, only_baggage
):
    if only_baggage:
        monkeypatch.setattr(propagate, "get_global_textmap", W3CBaggagePropagator)
    app, seen = App("billing"), []

    @app.consumer("orders")
    def bill():
        app.publish_sync("receipts", 1)

    @app.consumer("receipts", concurrency=1)
    async def file(message: Message):
        seen.append((baggage.get_baggage("tenant"), "traceparent" in message.headers))

    async with app.running(url) as runtime:
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        await app.publish("orders", 1)
        context.detach(token)
        await runtime.until_idle()
        await app.publish("receipts", 2)
        await runtime.until_idle()
    assert seen == [("acme", not only_baggage), (None, not only_baggage)]


async def test_without_a_provider_nothing_is_added_to_a_message(url):
    app, seen = App("billing"), []

    @app.consumer("orders")
    async def bill(message: Message):
        seen.append(message.headers.items())

    async with app.running(url) as runtime:
        await app.publish("orders", b"1", headers={"traceparent": "theirs"})
        await runtime.until_idle()
    assert seen == [[("traceparent", b"theirs")]]


async def test_a_batchs_span_links_to_the_sender_of_each_message(spans, url):
    app = App("billing")

    @app.consumer("orders", batch=Batch(3, wait=3600))
    async def store(numbers: list[int]): ...

    async with app.running(url) as runtime:
        for number in range(3):
            await app.publish("orders", number)
        await runtime.until_idle()
    (batch,) = [span for span in spans() if span.name == "process orders"]
    senders = {span.context.span_id for span in spans() if span.name == "send orders"}
    assert len(senders) == batch.attributes["messaging.batch.message_count"] == 3
    assert {link.context.span_id for link in batch.links} == senders


async def test_an_outbox_event_stays_in_the_trace_that_added_it(spans, url, tmp_path):
    outbox, seen = Outbox(f"sqlite:///{tmp_path}/shop.db"), asyncio.Queue()
    app = App("billing", lifespan=lambda: outbox.relaying(app))

    @app.consumer("orders")
    async def bill():
        seen.put_nowait((trace.get_current_span().get_span_context().trace_id, baggage.get_baggage("tenant")))

    async with app.running(url):
        token = context.attach(baggage.set_baggage("tenant", "north"))
        connection = sqlite3.connect(tmp_path / "shop.db", timeout=60)
        with trace.get_tracer("web").start_as_current_span("request") as request, closing(connection), connection:
            connection.execute("BEGIN IMMEDIATE")
            outbox.add_sync(connection, "orders", 1)
        context.detach(token)
        assert await asyncio.wait_for(seen.get(), 60) == (request.context.trace_id, "north")
