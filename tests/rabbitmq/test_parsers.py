"""Garbage gives a clear error or a harmless reading, and what we write reads back."""

from contextlib import suppress

import msgspec
import pika
from hypothesis import given
from hypothesis import strategies as st
from pika.frame import Method

from redrive import ConfigError
from redrive.brokers.rabbitmq import envelope, failures, message_ids
from redrive.brokers.rabbitmq.settings import Options, Settings
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire import properties
from redrive.brokers.rabbitmq.wire.frames import CONSUMER_TAG
from redrive.brokers.records import Failure, FailureRecord, Origin, Record, Tries
from redrive.brokers.subscription import Subscription

SPECIAL = [b"redrive-key", b"redrive-exact", b"redrive-failure", b"redrive-original-CC", b"CC", b"x-death"]
SPECIAL += [b"x-exception-message", b"x-exception-stacktrace", b"x-original-routingKey", b"x-delivery-count"]
SPECIAL += [b"redrive-due", b"redrive-replayed", b"x-original-exchange"]
LAYOUT = Layout(Subscription("s", "g"), with_logs=False)
DELIVER = Method(1, pika.spec.Basic.Deliver(CONSUMER_TAG.format(0), 1, False, "exchange", "key")).marshal()[7:-1]

names = st.sampled_from(SPECIAL) | st.binary(max_size=5)
optional_bytes = st.none() | st.binary(max_size=20)
leaves = optional_bytes | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=9)
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(names | st.text(max_size=5), inner), max_leaves=6
)
lookalikes = st.lists(leaves, max_size=3).map(lambda items: msgspec.msgpack.encode([1, *items]))
url_parts = st.sampled_from([*"@:/?&=,[]%#", "host", "5672", *Options.__struct_fields__]) | st.text(max_size=3)


def content(encoded, body=b""):
    return DELIVER, bytes(12) + encoded, body


@given(st.sampled_from(["", "host", "u:p@host:1", "host:0", "host:65536"]), st.lists(url_parts, max_size=12))
def test_any_url_is_read_or_explained(start, parts):
    with suppress(ConfigError):
        settings = Settings(f"amqp://{start}{''.join(parts)}", {})
        assert all(name and 0 < port < 65_536 for name, port in settings.hosts)


@given(
    optional_bytes, optional_bytes, st.lists(st.tuples(names.map(lambda name: name.decode("latin-1")), optional_bytes))
)
def test_a_record_reads_back_however_rabbitmq_sorts_its_headers(body, key, headers):
    table = envelope.record_table(Record(body, key, headers))
    encoded = properties.write_properties({}, dict(sorted(table.items())))
    found = envelope.unwrap(*properties.read_table(content(encoded)[1]), body or b"", failed=True)
    assert (found[0], found[1], list(found[2])) == (key, body, headers)


def fields_of(message):
    return properties.read_table(message[1])[0]


def read(message):
    return failures.read_letter(message, LAYOUT)


def digest(message, *, retry):
    return message_ids.message_id(message, LAYOUT, has_failed=retry)


def copy_of(message, record, *, retried):
    return content(failures.copy_properties(message, record, LAYOUT, retried=retried, offset=None)[0], b"x")


@given(st.dictionaries(names, values | lookalikes, max_size=6), st.booleans())
def test_any_headers_can_be_listed_and_copied(headers, retried):
    original = content(b"".join(pika.BasicProperties(headers=headers, reply_to="r", timestamp=5).encode()), b"x")
    assert read(original).message.body == b"x"
    assert message_ids.letter_id(original, fields_of(original))
    failure = Failure("E", "text", "C", "trace", Tries(2, (2,)), 1.0)
    copy = copy_of(original, FailureRecord("invalid", failure, Origin("s")), retried=retried)
    decoded = pika.BasicProperties().decode(copy[1], 12)
    assert (decoded.reply_to, decoded.timestamp) == ("r", 5)
    record = read(copy).record
    assert record.failure.error_type == "NewerFormat" or (record.route, record.failure) == ("invalid", failure)


@given(st.dictionaries(names, values | lookalikes, max_size=6), st.integers(0, 10**6))
def test_any_message_keeps_its_digest_and_counts_through_a_retry_and_a_replay(headers, due):
    message = content(b"".join(pika.BasicProperties(headers=headers, expiration="5").encode()), b"x")
    failure = Failure("E", "", "C", "", Tries(2, (2,), rules=(7,)), 1.0, due=due)
    with suppress(ConfigError):  # One of the lookalikes claims a newer format.
        failures.retry_record(fields_of(message), "s", 0)
        retry = copy_of(message, FailureRecord("retry", failure), retried=False)
        assert failures.retry_record(fields_of(retry), "s", due).failure == failure
        letter = copy_of(retry, FailureRecord("error", failure), retried=True)
        record = FailureRecord("retry", failure)
        replay = content(failures.replay_properties(letter, fields_of(letter), record, LAYOUT, edited=False), b"x")
        edited = content(failures.replay_properties(letter, fields_of(letter), record, LAYOUT, edited=True), b"y")
        assert read(letter).message_id == digest(edited, retry=True) == digest(message, retry=False)
        assert digest(message, retry=False) == digest(retry, retry=True) == digest(replay, retry=True)
