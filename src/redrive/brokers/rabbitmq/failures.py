"""The failure record as AMQP headers: Spring AMQP's four, and one of ours for what they lack.

It also reads what RabbitMQ writes when it dead-letters a message itself.
"""

import hashlib
import math
import secrets
from contextlib import suppress
from datetime import datetime
from typing import Any, cast, get_args

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.envelope import (
    DEATHS,
    DUE,
    FAILURE,
    FAILURE_METADATA,
    MOVED_PROPERTIES,
    ORIGINAL_PREFIX,
    PER_DELIVERY,
    REPLAYED,
    ROUTING,
    bytes_of,
    fingerprint,
    unwrap,
)
from redrive.brokers.rabbitmq.named_properties import published_at
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.frames import Content, exchange_and_key
from redrive.brokers.rabbitmq.wire.properties import (
    DELIVERY_MODE,
    EXPIRATION,
    HEADERS,
    MESSAGE_ID,
    PERSISTENT,
    USER_ID,
    Table,
    field_bytes,
    field_value,
    read_properties,
    read_table,
    to_field,
    write_properties,
)
from redrive.brokers.records import (
    LETTER_KINDS,
    UNTRIED,
    Failure,
    FailureRecord,
    LetterContent,
    Origin,
    Record,
    Route,
    Tries,
)
from redrive.errors import ConfigError
from redrive.values import refuse_newer

_VERSION = 1
_ERROR_MESSAGE = b"x-exception-message"
_TRACEBACK = b"x-exception-stacktrace"
_EXCHANGE = b"x-original-exchange"
_ROUTING_KEY = b"x-original-routingKey"
_REPLAY_MARK = to_field(b"1")
_MAX_TYPE_LENGTH = 200
# This keeps a writer's wrong clock from holding a retry for ever.
_MAX_WAIT = 86_400.0
# Headers that a failure, a shovel or a federation link may add to a message on its way.
_ADDED_ON_THE_WAY = FAILURE_METADATA | {b"x-shovelled", b"x-shovelled-timestamp", b"x-received-from"}


class FailureHeader(Struct, omit_defaults=True):
    """The `redrive-failure` header, which is stored as JSON."""

    version: int
    # Different for each copy. It is a dead letter's id.
    id: str = ""
    route: str = ""
    tries: Tries = UNTRIED
    error_type: str = ""
    cause_type: str = ""
    failed_at: float | None = None
    source: str = ""
    # The message's offset, if its source is a stream.
    position: int | None = None
    group: str = ""
    # The id of a message that is known by its content, from before its body was edited for a replay.
    digest: str = ""


_decode_header = msgspec.json.Decoder(FailureHeader).decode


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
    address = _first_address(content, fields if has_failed else {}, layout)
    earlier = _read_header(fields) if has_failed else None
    routing_key = (field_bytes(address[_ROUTING_KEY]) or b"")[:255]
    if record.detail == "none":
        return _publishable(content, table), routing_key, b""
    header = FailureHeader(
        _VERSION,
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
    earlier = _read_header(fields) or FailureHeader(_VERSION)
    header = FailureHeader(
        _VERSION, route="retry", tries=record.failure.tries, position=earlier.position, digest=earlier.digest
    )
    if edited and not _given_id(content) and earlier.position is None:
        header.digest = message_id(content, layout, has_failed=True)
    table = _without_record(fields, keep_originals=False) | _recorded_address(fields, layout)
    for death in _deaths(fields):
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
    if (header := _read_header(table)) is None:
        return None
    digits = table.get(DUE, b"")[5:20]
    due = min(int(digits) / 1000, now + _MAX_WAIT) if digits.isdigit() else 0.0
    failure = Failure(header.error_type, "", header.cause_type, "", header.tries, header.failed_at, due=due)
    route = cast(Route, header.route) if header.route in get_args(Route) else None
    return FailureRecord(route, failure, Origin(source, None, header.position), REPLAYED in table)


def letter_id(content: Content, fields: Table) -> str:
    """The id that we gave a dead letter, or else its fingerprint. `fields` are its headers."""
    try:
        header = _read_header(fields)
    except ConfigError:
        header = None
    return header.id if header and header.id and _is_letter(header) else fingerprint(content).hex()


def read_letter(content: Content, layout: Layout) -> LetterContent:
    """Reads a dead letter of ours, of Spring AMQP's or of RabbitMQ's own."""
    subscription = layout.subscription
    table, content_type = read_table(content[1])
    try:
        header = _read_header(table)
        key, body, headers = unwrap(table, content_type, content[2], failed=True)
    except ConfigError as newer:
        failure = Failure("NewerFormat", str(newer), "", "", UNTRIED, None)
        return LetterContent(Record(content[2]), FailureRecord(None, failure))
    timestamp = published_at(content[1])
    if header and _is_letter(header):
        message, traceback = _text(table, _ERROR_MESSAGE), _text(table, _TRACEBACK)
        failure = Failure(header.error_type, message, header.cause_type, traceback, header.tries, header.failed_at)
        origin = Origin(header.source or subscription.name, None, header.position, timestamp)
        consumer = f"{header.source}.{header.group}" if header.group else ""
        record = FailureRecord(cast(Route, header.route), failure, origin, REPLAYED in table, consumer)
    else:
        died_in = [str(death.get("queue")) for death in _deaths(table)]
        is_ours = not died_in or not {*layout.source_names, layout.retry.name}.isdisjoint(died_in)
        failure = _foreign_failure(table, header.tries if header else UNTRIED)
        origin = Origin(subscription.name, None, None, timestamp)
        record = FailureRecord(None, failure, origin, REPLAYED in table, "" if is_ours else died_in[0])
    return LetterContent(Record(body, key, headers), record, None, message_id(content, layout, has_failed=True))


def is_returned(table: Table, layout: Layout) -> bool:
    """Whether a message in the source is one of this consumer's dead letters, which another tool has sent back."""
    subscription = layout.subscription
    with suppress(ConfigError):
        header = _read_header(table)
        if header and _is_letter(header) and (header.source, header.group) == (subscription.name, subscription.group):
            return True
    return any(death.get("queue") in layout.source_names for death in _deaths(table))


def keeps_id_if_rejected(content: Content, layout: Layout) -> bool:
    """False for a message that is known by its content, if RabbitMQ's dead-lettering could change what counts in it."""
    table = read_table(content[1])[0]
    return bool(_given_id(content)) or not (b"CC" in table or FAILURE in table or is_returned(table, layout))


def message_id(content: Content, layout: Layout, *, has_failed: bool, offset: int | None = None) -> str:
    """The AMQP message id. A message without one is known by its `offset` in a stream, or else by its content.

    `has_failed` says that it came from the retry queue or a dead-letter queue. Every copy has its original's id.
    """
    if given := _given_id(content):
        return given
    table = read_table(content[1])[0]
    record_fields = table if has_failed or is_returned(table, layout) else {}
    if header := _read_header(record_fields):
        if header.digest:
            return header.digest
        offset = header.position
    return Origin(layout.source.name, None, offset).id or _content_digest(content, record_fields, layout)


def first_routing_key(content: Content, layout: Layout, *, has_failed: bool) -> bytes:
    """The routing key with which the message was first published. `has_failed` is as for `message_id`."""
    # Most messages have never failed, and this spares them the reading of their headers.
    if has_failed or FAILURE in content[1] or DEATHS in content[1]:
        table = read_table(content[1])[0]
        if has_failed or is_returned(table, layout):
            return field_bytes(_first_address(content, table, layout)[_ROUTING_KEY]) or b""
    return exchange_and_key(content[0])[1]


def _given_id(content: Content) -> str:
    return read_properties(content[1]).get(MESSAGE_ID, b"")[1:].decode(errors="backslashreplace")


def _content_digest(content: Content, record_fields: Table, layout: Layout) -> str:
    """A digest of a message as it was first published, which leaves out all that a retry or a replay changes."""
    key, body, pairs = unwrap(*read_table(content[1]), content[2], failed=True)
    address = _first_address(content, record_fields, layout)
    properties = read_properties(content[1])
    for flag in (HEADERS, DELIVERY_MODE, USER_ID, EXPIRATION):
        properties.pop(flag, None)
    headers = [(bytes_of(name), value) for name, value in pairs]
    lasting = sorted((header for header in headers if header[0] not in _ADDED_ON_THE_WAY), key=lambda it: it[0])
    parts = key, body, lasting, properties, field_bytes(address[_ROUTING_KEY])
    return hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=16).hexdigest()


def _read_header(table: Table) -> FailureHeader | None:
    try:
        header = _decode_header(table[FAILURE][5:])
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    refuse_newer(header.version, _VERSION, "A message's redrive-failure header")
    return header


def _is_letter(header: FailureHeader) -> bool:
    """A retry that RabbitMQ itself dead-lettered still has the header of a retry."""
    return header.route in LETTER_KINDS


def _foreign_failure(table: Table, tries: Tries) -> Failure:
    message, traceback = _text(table, _ERROR_MESSAGE), _text(table, _TRACEBACK)
    if death := next(iter(_deaths(table)), None):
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


def _first_address(content: Content, record_fields: Table, layout: Layout) -> Table:
    """Spring's two headers for where a message was first published: as its record says, or else as it came now."""
    return _address(*exchange_and_key(content[0])) | _recorded_address(record_fields, layout)


def _recorded_address(fields: Table, layout: Layout) -> Table:
    deaths = _deaths(fields)
    in_source = [death for death in deaths if death.get("queue") in layout.source_names]
    # On a message that RabbitMQ dead-lettered from the source, Spring's headers without ours are the publisher's own.
    if _ROUTING_KEY not in fields or (in_source and FAILURE not in fields):
        match in_source or deaths:
            case [{"exchange": str(exchange), "routing-keys": [str(routing_key), *_]}, *_]:
                return _address(exchange.encode(), routing_key.encode())
    return {name: fields[name] for name in (_EXCHANGE, _ROUTING_KEY) if name in fields}


def _address(exchange: bytes, routing_key: bytes) -> Table:
    return {_EXCHANGE: to_field(exchange), _ROUTING_KEY: to_field(routing_key)}


def _without_record(fields: Table, *, keep_originals: bool) -> Table:
    """With `keep_originals`, failure headers are the publisher's own, and are kept under other names."""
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


def _deaths(table: Table) -> list[dict[str, Any]]:
    """The entries of `x-death`, with the latest first."""
    deaths = field_value(table[DEATHS]) if DEATHS in table else None
    return [death for death in deaths if isinstance(death, dict)] if isinstance(deaths, list) else []


def _text(table: Table, name: bytes) -> str:
    return (field_bytes(table[name]) or b"").decode(errors="replace") if name in table else ""
