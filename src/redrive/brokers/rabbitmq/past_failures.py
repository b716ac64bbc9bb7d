"""Reads what earlier failures left in headers: `redrive-failure`, Spring AMQP's, and RabbitMQ's `x-death`."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.envelope import DEATHS, FAILURE
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.frames import Content, exchange_and_key
from redrive.brokers.rabbitmq.wire.properties import Table, field_bytes, field_value, read_table, to_field
from redrive.brokers.records import LETTER_KINDS, UNTRIED, Tries
from redrive.errors import ConfigError
from redrive.values import refuse_newer

VERSION = 1
_ORIGINAL_EXCHANGE = b"x-original-exchange"
ORIGINAL_ROUTING_KEY = b"x-original-routingKey"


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


def is_returned(table: Table, layout: Layout) -> bool:
    """Whether a message in the source is one of this consumer's dead letters, which another tool has sent back."""
    subscription = layout.subscription
    with suppress(ConfigError):
        header = read_failure_header(table)
        if header and is_letter(header) and (header.source, header.group) == (subscription.name, subscription.group):
            return True
    return any(death.get("queue") in layout.source_names for death in deaths_in(table))


def first_routing_key(content: Content, layout: Layout, *, has_failed: bool) -> bytes:
    """The routing key with which the message was first published. `has_failed` is as for `message_id`."""
    # Most messages have never failed, and this spares them the reading of their headers.
    if has_failed or FAILURE in content[1] or DEATHS in content[1]:
        table = read_table(content[1])[0]
        if has_failed or is_returned(table, layout):
            return field_bytes(first_address(content, table, layout)[ORIGINAL_ROUTING_KEY]) or b""
    return exchange_and_key(content[0])[1]


def read_failure_header(table: Table) -> FailureHeader | None:
    """Our header, or `None` if it is missing or malformed. A newer version raises `ConfigError`."""
    try:
        header = _decode_header(table[FAILURE][5:])
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    refuse_newer(header.version, VERSION, "A message's redrive-failure header")
    return header


def is_letter(header: FailureHeader) -> bool:
    """Whether we wrote it for a dead letter. A retry that RabbitMQ itself dead-lettered keeps a retry's header."""
    return header.route in LETTER_KINDS


def first_address(content: Content, record_fields: Table, layout: Layout) -> Table:
    """Spring's two headers for where a message was first published: as its record says, or else as it came now."""
    return _address(*exchange_and_key(content[0])) | recorded_address(record_fields, layout)


def recorded_address(fields: Table, layout: Layout) -> Table:
    """Spring's two headers for where a message was first published, as far as its earlier failures say."""
    deaths = deaths_in(fields)
    in_source = [death for death in deaths if death.get("queue") in layout.source_names]
    # On a message that RabbitMQ dead-lettered from the source, Spring's headers without ours are the publisher's own.
    if ORIGINAL_ROUTING_KEY not in fields or (in_source and FAILURE not in fields):
        match in_source or deaths:
            case [{"exchange": str(exchange), "routing-keys": [str(routing_key), *_]}, *_]:
                return _address(exchange.encode(), routing_key.encode())
    return {name: fields[name] for name in (_ORIGINAL_EXCHANGE, ORIGINAL_ROUTING_KEY) if name in fields}


def _address(exchange: bytes, routing_key: bytes) -> Table:
    return {_ORIGINAL_EXCHANGE: to_field(exchange), ORIGINAL_ROUTING_KEY: to_field(routing_key)}


def deaths_in(table: Table) -> list[dict[str, Any]]:
    """The entries of `x-death`, with the latest first."""
    deaths = field_value(table[DEATHS]) if DEATHS in table else None
    return [death for death in deaths if isinstance(death, dict)] if isinstance(deaths, list) else []
