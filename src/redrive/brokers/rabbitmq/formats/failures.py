"""Failure metadata: Spring AMQP's four headers, and one of ours for what they lack."""

import secrets
from typing import Any

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.formats.envelope import (
    ASIDE,
    FAILURE,
    FAILURE_METADATA,
    PER_DELIVERY,
    REPLAYED,
    ROUTING,
)
from redrive.brokers.rabbitmq.wire.frames import Content, decode_method
from redrive.brokers.rabbitmq.wire.properties import (
    DELIVERY_MODE,
    EXPIRATION,
    PERSISTENT,
    USER_ID,
    Properties,
    Table,
    field_bytes,
    read_properties,
    read_table,
    to_field,
    write_properties,
)
from redrive.brokers.records import UNTRIED, Failure, Origin, Route, Tries
from redrive.values import refuse_newer

STAMP_VERSION = 1
ERROR_MESSAGE = b"x-exception-message"
TRACEBACK = b"x-exception-stacktrace"
_EXCHANGE = b"x-original-exchange"
_ROUTING_KEY = b"x-original-routingKey"
_REPLAY_MARK = to_field(b"1")
# The most bytes of error message and traceback, from the usual down to the least.
_BUDGETS = ((2048, 8192), (256, 0), (0, 0))
# Left free in the frame for what RabbitMQ adds.
_HEADROOM = 2048


class Stamp(Struct, omit_defaults=True):
    """The `redrive-failure` header, as JSON."""

    version: int
    id: str = ""
    route: str = ""
    tries: Tries = UNTRIED
    error_type: str = ""
    cause_type: str = ""
    failed_at: float | None = None
    source: str = ""
    position: int | None = None
    group: str = ""


class Copy:
    """A delivery's own properties with failure metadata, which replaces that of any earlier hop."""

    def __init__(
        self, content: Content, route: Route, failure: Failure, origin: Origin, *, retried: bool, group: str = ""
    ) -> None:
        method, header, self.body = content
        self._failure = failure
        self._properties = read_properties(header)
        table, _ = read_table(header)
        deliver: Any = decode_method(method)
        self._table = _without_metadata(table, keep_aside=not retried and FAILURE not in table)
        for name, first_seen in ((_EXCHANGE, deliver.exchange), (_ROUTING_KEY, deliver.routing_key)):
            encoded = first_seen if isinstance(first_seen, bytes) else first_seen.encode()
            self._table[name] = table[name] if retried and name in table else to_field(encoded)
        self.routing_key = (field_bytes(self._table[_ROUTING_KEY]) or b"")[:255]
        _make_fit_to_publish(self._properties, self._table)
        earlier = read_stamp(table) if retried else None
        stamp = Stamp(
            STAMP_VERSION,
            secrets.token_hex(8),
            route,
            failure.tries,
            failure.error_type[:200],
            failure.cause_type[:200],
            failure.failed_at,
            origin.source,
            earlier.position if earlier else origin.position,
            group,
        )
        self.id = stamp.id.encode()
        self._table[FAILURE] = to_field(msgspec.json.encode(stamp))

    def properties(self, room: int) -> bytes:
        """All properties must fit one frame, so the error text shrinks where the original leaves it little room."""
        for message, traceback in _BUDGETS:
            self._table[ERROR_MESSAGE] = _cut(self._failure.error_message, message)
            self._table[TRACEBACK] = _cut(self._failure.traceback, traceback)
            encoded = write_properties(self._properties, self._table)
            if len(encoded) <= room - _HEADROOM:
                break
        return encoded


def read_stamp(table: Table) -> Stamp | None:
    try:
        stamp = msgspec.json.decode(table[FAILURE][5:], type=Stamp)
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    refuse_newer(stamp.version, STAMP_VERSION, "A message's redrive-failure header")
    return stamp


def replay_properties(header: bytes, fields: Table, earlier: Stamp | None, ticket: int) -> bytes:
    """Without its failure, but with its origin."""
    earlier = earlier or read_stamp(fields)
    table = _without_metadata(fields, keep_aside=False)
    for name in (_EXCHANGE, _ROUTING_KEY):
        if name in fields:
            table[name] = fields[name]
    stamp = Stamp(
        STAMP_VERSION, route="retry", tries=Tries(ticket=ticket), position=earlier.position if earlier else None
    )
    table[FAILURE], table[REPLAYED] = to_field(msgspec.json.encode(stamp)), _REPLAY_MARK
    properties = read_properties(header)
    _make_fit_to_publish(properties, table)
    return write_properties(properties, table)


def renewed_properties(content: Content) -> bytes:
    """For the same dead letter, with its deliveries uncounted."""
    fields = read_table(content[1])[0].items()
    table = {ASIDE + name if name in ROUTING else name: field for name, field in fields if name not in PER_DELIVERY}
    properties = read_properties(content[1])
    _make_fit_to_publish(properties, table)
    return write_properties(properties, table)


def _without_metadata(table: Table, *, keep_aside: bool) -> Table:
    kept = {}
    for name, field in table.items():
        if name in ROUTING or (keep_aside and name in FAILURE_METADATA):
            kept[ASIDE + name] = field
        elif name not in PER_DELIVERY and name not in FAILURE_METADATA:
            kept[name] = field
    return kept


def _make_fit_to_publish(properties: Properties, table: Table) -> None:
    for flag, name in ((USER_ID, b"user-id"), (EXPIRATION, b"expiration")):
        if flag in properties:
            table[ASIDE + name] = to_field(properties.pop(flag)[1:])
    properties[DELIVERY_MODE] = PERSISTENT


def _cut(text: str, size: int) -> bytes:
    return to_field(text.encode(errors="replace")[:size].decode(errors="ignore").encode())
