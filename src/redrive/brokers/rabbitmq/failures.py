"""The failure record as AMQP headers: Spring AMQP's four, and one of ours for what they lack.

It also reads what RabbitMQ writes when it dead-letters a message itself.
"""

import math
import secrets
from datetime import datetime
from typing import cast, get_args

import msgspec

from redrive.brokers.rabbitmq.envelope import (
    DUE,
    FAILURE,
    FAILURE_METADATA,
    MOVED_PROPERTIES,
    ORIGINAL_PREFIX,
    PER_DELIVERY,
    REPLAYED,
    ROUTING,
    unwrap,
)
from redrive.brokers.rabbitmq.message_ids import given_id, message_id
from redrive.brokers.rabbitmq.named_properties import published_at
from redrive.brokers.rabbitmq.past_failures import (
    ORIGINAL_ROUTING_KEY,
    VERSION,
    FailureHeader,
    deaths_in,
    first_address,
    is_letter,
    is_returned,
    read_failure_header,
    recorded_address,
)
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.properties import (
    DELIVERY_MODE,
    EXPIRATION,
    PERSISTENT,
    Table,
    field_bytes,
    read_properties,
    read_table,
    to_field,
    write_properties,
)
from redrive.brokers.records import UNTRIED, Failure, FailureRecord, LetterContent, Origin, Record, Route, Tries
from redrive.errors import ConfigError

_ERROR_MESSAGE = b"x-exception-message"
_TRACEBACK = b"x-exception-stacktrace"
_REPLAY_MARK = to_field(b"1")
_MAX_TYPE_LENGTH = 200
# This keeps a writer's wrong clock from holding a retry for ever.
_MAX_WAIT = 86_400.0


def copy_properties(
    content: Content, record: FailureRecord, layout: Layout, *, retried: bool, offset: int | None
) -> tuple[bytes, bytes, bytes]:
    """A failed message's properties with `record` in place of any earlier one, its first routing key, and a token.

    The token occurs in these properties alone. `retried` says that the message came from the retry queue, and `offset`
    is its place in a stream.
    """
    fields, failure = read_table(content[1])[0], record.failure
    table = _without_record(fields, keep_originals=not retried and FAILURE not in fields)
    has_failed = retried or is_returned(fields, layout)
    address = first_address(content, fields if has_failed else {}, layout)
    earlier = read_failure_header(fields) if has_failed else None
    routing_key = (field_bytes(address[ORIGINAL_ROUTING_KEY]) or b"")[:255]
    if record.detail == "none":
        return _publishable(content, table), routing_key, b""
    header = FailureHeader(
        VERSION,
        secrets.token_hex(8),
        record.route or "",
        failure.tries,
        failure.error_type[:_MAX_TYPE_LENGTH],
        failure.cause_type[:_MAX_TYPE_LENGTH],
        failure.failed_at,
        layout.subscription.name,
        earlier.position if earlier else offset,
        layout.subscription.group,
        earlier.digest if earlier else "",
    )
    table |= address
    table[FAILURE] = to_field(msgspec.json.encode(header))
    if record.detail == "all":
        table[_ERROR_MESSAGE] = to_field(failure.error_message.encode())
        table[_TRACEBACK] = to_field(failure.traceback.encode())
    if record.route == "retry":
        # A delay queue has one fixed delay. The consumer waits out what Retry-After or jitter adds to it.
        table[DUE] = to_field(b"%d" % math.ceil(failure.due * 1000))
    return _publishable(content, table), routing_key, header.id.encode()


def replay_properties(content: Content, fields: Table, record: FailureRecord, layout: Layout, *, edited: bool) -> bytes:
    """A dead letter's properties without its failure, but with its origin. `fields` are its headers."""
    earlier = read_failure_header(fields) or FailureHeader(VERSION)
    header = FailureHeader(
        VERSION, route="retry", tries=record.failure.tries, position=earlier.position, digest=earlier.digest
    )
    if edited and not given_id(content) and earlier.position is None:
        header.digest = message_id(content, layout, has_failed=True)
    table = _without_record(fields, keep_originals=False) | recorded_address(fields, layout)
    for death in deaths_in(fields):
        # RabbitMQ takes the expiration off a message that it dead-letters, and notes it here.
        if death.get("queue") in layout.source_names and "original-expiration" in death:
            table[MOVED_PROPERTIES[EXPIRATION]] = to_field(str(death["original-expiration"]).encode())
    table[FAILURE], table[REPLAYED] = to_field(msgspec.json.encode(header)), _REPLAY_MARK
    return _publishable(content, table)


def renewed_properties(content: Content) -> bytes:
    """The properties for the same dead letter, with its deliveries uncounted."""
    fields = read_table(content[1])[0].items()
    kept = {name: field for name, field in fields if name not in PER_DELIVERY}
    return _publishable(content, {ORIGINAL_PREFIX + name if name in ROUTING else name: kept[name] for name in kept})


def retry_record(table: Table, source: str, now: float) -> FailureRecord | None:
    """The record on a message from the retry queue, without the error's text. `now` is the epoch time."""
    if (header := read_failure_header(table)) is None:
        return None
    digits = table.get(DUE, b"")[5:20]
    due = min(int(digits) / 1000, now + _MAX_WAIT) if digits.isdigit() else 0.0
    failure = Failure(header.error_type, "", header.cause_type, "", header.tries, header.failed_at, due=due)
    route = cast(Route, header.route) if header.route in get_args(Route) else None
    return FailureRecord(route, failure, Origin(source, None, header.position), REPLAYED in table)


def read_letter(content: Content, layout: Layout) -> LetterContent:
    """Reads a dead letter of ours, of Spring AMQP's or of RabbitMQ's own."""
    subscription = layout.subscription
    table, content_type = read_table(content[1])
    try:
        header = read_failure_header(table)
        key, body, headers = unwrap(table, content_type, content[2], failed=True)
    except ConfigError as newer:
        failure = Failure("NewerFormat", str(newer), "", "", UNTRIED, None)
        return LetterContent(Record(content[2]), FailureRecord(None, failure))
    timestamp = published_at(content[1])
    if header and is_letter(header):
        message, traceback = _text(table, _ERROR_MESSAGE), _text(table, _TRACEBACK)
        failure = Failure(header.error_type, message, header.cause_type, traceback, header.tries, header.failed_at)
        origin = Origin(header.source or subscription.name, None, header.position, timestamp)
        consumer = f"{header.source}.{header.group}" if header.group else ""
        record = FailureRecord(cast(Route, header.route), failure, origin, REPLAYED in table, consumer)
    else:
        died_in = [str(death.get("queue")) for death in deaths_in(table)]
        is_ours = not died_in or not {*layout.source_names, layout.retry.name}.isdisjoint(died_in)
        failure = _foreign_failure(table, header.tries if header else UNTRIED)
        origin = Origin(subscription.name, None, None, timestamp)
        record = FailureRecord(None, failure, origin, REPLAYED in table, "" if is_ours else died_in[0])
    return LetterContent(Record(body, key, headers), record, None, message_id(content, layout, has_failed=True))


def _foreign_failure(table: Table, tries: Tries) -> Failure:
    message, traceback = _text(table, _ERROR_MESSAGE), _text(table, _TRACEBACK)
    if death := next(iter(deaths_in(table)), None):
        reason = f"rabbitmq.{death.get('reason')}"
        message = message or f"RabbitMQ dead-lettered it from {death.get('queue')}: {death.get('reason')}."
        failed_at = death["time"].timestamp() if isinstance(death.get("time"), datetime) else None
        return Failure(reason, message, reason, traceback, tries, failed_at)
    # A Java stack trace begins with the exception's class.
    error_type, cause_type = (
        text.partition("\n")[0].partition(":")[0].strip()[:_MAX_TYPE_LENGTH]
        for text in (traceback, traceback.rpartition("\nCaused by: ")[2])
    )
    return Failure(error_type, message, cause_type, traceback, tries, None)


def _without_record(fields: Table, *, keep_originals: bool) -> Table:
    """The headers without any failure record.

    With `keep_originals`, the failure headers are the publisher's own, and are kept under other names.
    """
    kept = {}
    for name, field in fields.items():
        if name in ROUTING or (keep_originals and name in FAILURE_METADATA):
            kept[ORIGINAL_PREFIX + name] = field
        elif name not in PER_DELIVERY and name not in FAILURE_METADATA and name != FAILURE:
            kept[name] = field
    return kept


def _publishable(content: Content, table: Table) -> bytes:
    """The message's properties with these headers. Those that would act again on a copy become headers too."""
    properties = read_properties(content[1])
    for flag, name in MOVED_PROPERTIES.items():
        if flag in properties:
            table[name] = to_field(properties.pop(flag)[1:])
    properties[DELIVERY_MODE] = PERSISTENT
    return write_properties(properties, table)


def _text(table: Table, name: bytes) -> str:
    return (field_bytes(table[name]) or b"").decode(errors="replace") if name in table else ""
