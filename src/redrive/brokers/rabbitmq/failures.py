"""Failure metadata: Spring AMQP's four headers, and one of ours for what they lack."""

import secrets
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.envelope import (
    ASIDE,
    FAILURE,
    FAILURE_METADATA,
    PER_DELIVERY,
    ROUTING,
    fingerprint,
    refuse_newer,
    unwrap,
)
from redrive.brokers.rabbitmq.frames import Content, decode_method
from redrive.brokers.rabbitmq.properties import (
    DELIVERY_MODE,
    EXPIRATION,
    PERSISTENT,
    TIMESTAMP,
    USER_ID,
    Table,
    field_bytes,
    field_value,
    read_properties,
    read_table,
    to_field,
    write_properties,
)
from redrive.brokers.records import UNTRIED, Failure, Letter, LetterKind, Origin, Route, Tries
from redrive.errors import ConfigError

_VERSION = 1
_MESSAGE = b"x-exception-message"
_TRACEBACK = b"x-exception-stacktrace"
_EXCHANGE = b"x-original-exchange"
_ROUTING_KEY = b"x-original-routingKey"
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


class Copy:
    """A delivery's own properties with failure metadata, which replaces that of any earlier hop."""

    def __init__(self, content: Content, route: Route, failure: Failure, origin: Origin, *, retried: bool) -> None:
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
        for flag, name in ((USER_ID, b"user-id"), (EXPIRATION, b"expiration")):
            if flag in self._properties:
                self._table[ASIDE + name] = to_field(self._properties.pop(flag)[1:])
        self._properties[DELIVERY_MODE] = PERSISTENT
        earlier = read_stamp(table) if retried else None
        stamp = Stamp(
            _VERSION,
            secrets.token_hex(8),
            route,
            failure.tries,
            failure.error_type[:200],
            failure.cause_type[:200],
            failure.failed_at,
            origin.source,
            earlier.position if earlier else origin.position,
        )
        self.id = stamp.id.encode()
        self._table[FAILURE] = to_field(msgspec.json.encode(stamp))

    def properties(self, room: int) -> bytes:
        """All properties must fit one frame, so the error text shrinks where the original leaves it little room."""
        for message, traceback in _BUDGETS:
            self._table[_MESSAGE] = _cut(self._failure.error_message, message)
            self._table[_TRACEBACK] = _cut(self._failure.traceback, traceback)
            encoded = write_properties(self._properties, self._table)
            if len(encoded) <= room - _HEADROOM:
                break
        return encoded


def read_stamp(table: Table) -> Stamp | None:
    try:
        stamp = msgspec.json.decode(table[FAILURE][5:], type=Stamp)
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    refuse_newer(stamp.version, _VERSION, "A message's redrive-failure header")
    return stamp


def read_letter(content: Content, kind: LetterKind, source: str) -> Letter:
    """Ours, Spring AMQP's or RabbitMQ's own. `kind` and `source` stand in for what it does not say."""
    _, header, raw_body = content
    table, content_type = read_table(header)
    try:
        stamp = read_stamp(table)
        key, body, headers = unwrap(table, content_type, raw_body, failed=True)
    except ConfigError as newer:
        failure = Failure("NewerFormat", str(newer), "", "", UNTRIED, None)
        return Letter(fingerprint(content).hex(), kind, None, raw_body, (), failure, Origin(source))
    message, traceback = _text(table, _MESSAGE), _text(table, _TRACEBACK)
    if stamp and stamp.route in ("invalid", "error"):
        kind = "invalid" if stamp.route == "invalid" else "error"
    else:
        stamp = Stamp(_VERSION, fingerprint(content).hex(), tries=stamp.tries if stamp else Tries(1))
        if death := _latest_death(table):
            stamp.error_type = stamp.cause_type = f"rabbitmq.{death.get('reason')}"
            stamp.failed_at = death["time"].timestamp() if isinstance(death.get("time"), datetime) else None
            message = message or f"RabbitMQ dead-lettered it from {death.get('queue')}: {death.get('reason')}."
        elif traceback:
            # A Java stack trace begins with the exception's class.
            stamp.error_type = traceback.partition("\n")[0].partition(":")[0].strip()[:200]
            stamp.cause_type = traceback.rpartition("\nCaused by: ")[2].partition("\n")[0].partition(":")[0][:200]
    failure = Failure(stamp.error_type, message, stamp.cause_type, traceback, stamp.tries, stamp.failed_at)
    published = read_properties(header).get(TIMESTAMP)
    origin = Origin(
        stamp.source or source, None, stamp.position, float(int.from_bytes(published)) if published else None
    )
    return Letter(stamp.id, kind, key, body, headers, failure, origin)


def _without_metadata(table: Table, *, keep_aside: bool) -> Table:
    kept = {}
    for name, field in table.items():
        if name in ROUTING or (keep_aside and name in FAILURE_METADATA):
            kept[ASIDE + name] = field
        elif name not in PER_DELIVERY and name not in FAILURE_METADATA:
            kept[name] = field
    return kept


def _latest_death(table: Table) -> dict[str, Any] | None:
    with suppress(KeyError, IndexError, TypeError):
        if isinstance(death := field_value(table[b"x-death"])[0], dict):
            return death
    return None


def _text(table: Table, name: bytes) -> str:
    return (field_bytes(table[name]) or b"").decode(errors="replace") if name in table else ""


def _cut(text: str, size: int) -> bytes:
    return to_field(text.encode(errors="replace")[:size].decode(errors="ignore").encode())
