"""What survives publishing, retrying and dead-lettering, and what other clients see of it."""

import asyncio
import json
import struct
import time
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from redrive import Backoff, BadMessage, DeadLetter, Policy, RetryLater, Rule
from redrive.brokers.rabbitmq.wire import properties
from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.properties import to_field, write_properties
from redrive.deadletters import DeadLetters, Filter
from redrive.errors import ConfigError
from redrive.rabbitmq import Exchange, Queue
from tests.rabbitmq.support import NO_RETRY, bodies, fail, fill, until

LATER = Policy(Rule(Exception, RetryLater(2, Backoff(0.05, factor=1)), DeadLetter()))


async def test_odd_keys_headers_and_bodies_survive_every_hop(other):
    headers = [("z", b"1"), ("a", None), ("z", b"\xff"), ("CC", b"q"), ("x-death", b""), ("n" * 300, b"v"), ("b", b"")]
    headers += [("redrive-key", b"not the key"), ("x-delivery-count", b"7")]
    sent = [(b"\xff\x00", None, headers), (None, b"", []), (b"", b"null", [("b", b"2"), ("a", b"1")])]
    app = other.app(handler=fail, policy=LATER)
    async with app.running(other.url) as runtime:
        for key, body, pairs in sent:
            await app.publish(other.name, body, key=key, headers=pairs)
        await runtime.until_idle()
    for expected in sent:
        assert [m.attempt for m in app.seen if (m.key, m.body, m.headers.items()) == expected] == [1, 2, 3]
    letters = await other.letters(app)
    assert sorted(repr((it.key, it.body, list(it.headers))) for it in letters) == sorted(map(repr, sent))
    assert {(it.kind, it.failure.tries.failed, it.origin.source) for it in letters} == {("error", 3, other.name)}


async def test_a_foreign_message_keeps_its_types_and_gains_springs_headers(other):
    when = datetime(2030, 1, 2, tzinfo=UTC)
    typed = {"n": 5, "yes": True, "none": None, "when": when, "sum": Decimal("1.50"), "map": {"a": [1.5, "x"]}}
    source, copied = Queue(other.name, bind=Exchange(other.name, "a.#")), f"{other.name}.cc"
    app = other.app(source, fail, policy=LATER)
    async with app.running(other.url) as runtime:
        user = other.url.split("//")[1].split(":")[0]
        fields = {"content_type": "text/plain", "priority": 3, "user_id": user, "expiration": "600000"}
        other.publish(other.name, "a.b", b"x", headers=typed | {"CC": [copied]}, **fields)
        await until(lambda: app.seen)
        await runtime.until_idle()
    expected = {"n": b"5", "yes": b"true", "none": None, "when": b"2030-01-02T00:00:00Z", "sum": b"1.50"}
    expected |= {"map": b'{"a":[1.5,"x"]}', "CC": f'["{copied}"]'.encode(), "content-type": b"text/plain"}
    assert [dict(message.headers) for message in app.seen] == [expected] * 3
    found, _ = other.take(f"{other.name}.g.error")
    assert (found.content_type, found.priority, found.delivery_mode) == ("text/plain", 3, 2)
    assert (found.user_id, found.expiration, found.headers["redrive-original-expiration"]) == (None, None, "600000")
    assert found.headers.items() >= {"x-original-exchange": other.name, "x-original-routingKey": "a.b"}.items()
    assert {name: found.headers[name] for name in typed} == typed
    assert found.headers["x-exception-message"] == "no"
    assert "ValueError" in found.headers["x-exception-stacktrace"]
    assert not {"CC", "x-death"} & set(found.headers)
    assert json.loads(found.headers["redrive-failure"])["version"] == 1


async def test_headers_that_pika_would_widen_or_reject_are_copied_exactly(other):
    deep = b"V"
    for _ in range(200):
        deep = b"A" + len(deep).to_bytes(4) + deep
    table = {b"deep": deep, b"short": b"s\x00\x07", b"single": b"f" + struct.pack(">f", 1.5), b"text": b"S\0\0\0\1\xff"}
    app = other.app(handler=fail, policy=NO_RETRY)
    async with app.running(other.url) as runtime:
        await runtime.broker.transport._publisher.send(other.name, "", write_properties({}, table), b"x", b"")
        await runtime.until_idle()
        buffer, channel = DeliveryBuffer(lambda: None), await runtime.broker.transport._connection.require().channel()
        await channel.consume(f"{other.name}.g.error", buffer, 1)
        await until(lambda: buffer.count)
        [(_, header, _)] = await buffer.take(1, 1)
    assert properties.read_table(header)[0].items() >= table.items()


async def test_huge_error_text_beside_huge_headers_never_closes_the_connection(other):
    async def shout(message):
        raise ValueError("é" * 1_000_000)

    app = other.app(handler=shout, policy=LATER)
    async with app.running(other.url) as runtime:
        await app.publish(other.name, b"x", headers={"big": b"v" * 127_000})
        await app.publish(other.name, b"y")
        await runtime.until_idle()
    assert len(app.seen) == 6
    letters = {letter.body: letter for letter in await other.letters(app)}
    assert list(letters[b"x"].headers) == [("big", b"v" * 127_000)]
    assert 0 < len(letters[b"x"].failure.error_message) < len(letters[b"y"].failure.error_message) <= 1024


async def test_a_message_whose_headers_leave_no_room_for_a_cause_still_ends(other):
    app, headers = other.app(handler=fail, policy=LATER), [("big", b"v" * 130_950)]
    async with app.running(other.url) as runtime:
        await app.publish(other.name, b"x", headers=headers)
        await until(lambda: other.count(f"{other.name}.g.error"), 20)
        await runtime.until_idle()
    [letter] = await other.letters(app)
    assert (letter.body, list(letter.headers), letter.failure.error_type) == (b"x", headers, "rabbitmq.rejected")


async def test_a_dead_letter_moved_to_the_retry_queue_starts_afresh_and_reaches_one_group(other):
    async def refuse(message):
        if not message.replayed:
            raise BadMessage("no")

    app, bystander = other.app(handler=refuse), other.app(group="h")
    async with app.running(other.url) as runtime, bystander.running(other.url) as watching:
        await app.publish(other.name, b"x", key="k")
        found, body = await until(lambda: other.take(f"{other.name}.g.invalid"))
        other.publish("", f"{other.name}.g.retry", body, headers=found.headers)
        await runtime.until_idle()
        await watching.until_idle()
    assert [(m.key, m.attempt, m.replayed, len(m.headers)) for m in app.seen] == [
        (b"k", 1, False, 0),
        (b"k", 1, True, 0),
    ]
    assert bodies(bystander) == [b"x"]


async def test_a_header_of_a_newer_format_stops_the_app_and_loses_nothing(other):
    app = other.app()
    with pytest.raises(ConfigError, match=r"format 2.*Upgrade"):
        async with app.running(other.url) as runtime:
            encoded = write_properties({}, {b"redrive-failure": to_field(b'{"version":2}')})
            await runtime.broker.transport._publisher.send("", f"{other.name}.g.retry", encoded, b"x", b"")
            await asyncio.sleep(60)
    await until(lambda: other.count(f"{other.name}.g.retry") == 1)


async def test_looking_at_dead_letters_neither_uses_them_up_nor_reorders_them(other):
    app, queue = other.app(), f"{other.name}.g.error"
    async with app.running(other.url):
        await fill(app, queue, 2500)
    first = await other.letters(app)
    assert [int(letter.body) for letter in first] == list(range(2500))
    async with other.broker() as broker:
        abandoned = broker.dead_letters(app.subscription)
        await anext(abandoned)
        await abandoned.aclose()
    assert await asyncio.gather(other.letters(app), other.letters(app)) == [first, first]


async def test_spring_amqps_dead_letters_are_read(other):
    app = other.app()
    async with app.running(other.url):
        trace = "org.example.Failed: outer\n\tat a.b(C.java:1)\nCaused by: java.io.IOException: inner"
        headers = {"x-exception-message": "inner", "x-exception-stacktrace": trace, "mine": "v"}
        for _ in range(2):
            other.publish("", f"{other.name}.g.error", b"x", headers=headers)
    first, twin = await other.letters(app)
    assert (first.failure.error_type, first.failure.cause_type) == ("org.example.Failed", "java.io.IOException")
    assert (first.failure.error_message, first.headers) == ("inner", [("mine", b"v")])
    assert first.id != twin.id


@pytest.mark.parametrize("kind", ["quorum", "stream"])
async def test_a_message_keeps_its_id_through_a_retry_and_a_replay(other, kind):
    source = Queue(other.name, type=kind, bind=Exchange(other.name, "#"))
    app = other.app(source, fail, policy=LATER)
    async with app.running(other.url) as runtime:
        await asyncio.gather(*(app.publish(source, b"same") for _ in range(2)))
        other.publish(other.name, "a", b"same", message_id="theirs")
        other.publish(other.name, "a", b"same", headers={"z": 1, "a": "b"}, expiration="600000")
        other.publish(other.name, "a", b"same", correlation_id="1")
        other.publish(other.name, "a", b"same")
        other.publish(other.name, "b", b"same")
        await until(lambda: len(app.seen) == 7 * 3)
        await runtime.until_idle()
        await DeadLetters(runtime.broker, app.consumers).replay(Filter(), by="operator", trial=0)
        await until(lambda: len(app.seen) == 7 * 6)
    counts = Counter(message.id for message in app.seen)
    assert list(counts.values()) == [6] * 7
    assert "theirs" in counts


async def test_retries_that_wait_out_a_long_retry_after_hold_up_no_others(other):
    app, due = other.app(concurrency=1), str(int(time.time() + 3600) * 1000)
    header = {"redrive-failure": '{"version":1,"route":"retry","tries":[1]}'}
    async with app.running(other.url, options={"prefetch": 4}):
        for _ in range(10):
            other.publish("", f"{other.name}.g.retry", b"later", headers=header | {"redrive-due": due})
        other.publish("", f"{other.name}.g.retry", b"now", headers=header)
        await until(lambda: app.seen)
    assert bodies(app) == [b"now"]
