"""Failure metadata: Spring AMQP's four headers, and one of ours for what they lack."""

import secrets
from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.envelope import (
    ASIDE,
    FAILURE,
    FAILURE_METADATA,
    PER_DELIVERY,
    REPLAYED,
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
    Properties,
    Table,
    field_bytes,
    field_value,
    read_properties,
    read_table,
    to_field,
    write_properties,
)
from redrive.brokers.records import UNTRIED, Failure, Letter, LetterKind, Origin, Route, Tries
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError

_VERSION = 1
_MESSAGE = b"x-exception-message"
_TRACEBACK = b"x-exception-stacktrace"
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
            _VERSION,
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


class Cover:
    """As much of a dead letter as it takes to say which it is, and whose."""

    __slots__ = ("content", "content_type", "stamp", "table")

    def __init__(self, content: Content) -> None:
        self.content = content
        self.table, self.content_type = read_table(content[1])
        try:
            stamp = read_stamp(self.table)
        except ConfigError:
            stamp = None
        self.stamp = stamp if stamp and stamp.route in ("invalid", "error") else None

    @property
    def identity(self) -> str:
        return self.stamp.id if self.stamp and self.stamp.id else fingerprint(self.content).hex()

    def concerns(self, subscription: Subscription, queues: Collection[str]) -> bool:
        """Whether a letter in a shared queue is this consumer's. One that does not say is everyone's."""
        if self.stamp:
            return self.stamp.source == subscription.name and self.stamp.group in ("", subscription.group)
        died_in = [death.get("queue") for death in _deaths(self.table)]
        return not died_in or any(queue in died_in for queue in queues)


def replay_properties(cover: Cover, ticket: int) -> bytes:
    """Without its failure, but with its origin."""
    earlier = cover.stamp or read_stamp(cover.table)
    table = _without_metadata(cover.table, keep_aside=False)
    for name in (_EXCHANGE, _ROUTING_KEY):
        if name in cover.table:
            table[name] = cover.table[name]
    stamp = Stamp(_VERSION, route="retry", tries=Tries(ticket=ticket), position=earlier.position if earlier else None)
    table[FAILURE], table[REPLAYED] = to_field(msgspec.json.encode(stamp)), _REPLAY_MARK
    properties = read_properties(cover.content[1])
    _make_fit_to_publish(properties, table)
    return write_properties(properties, table)


def renewed_properties(content: Content) -> bytes:
    """For the same dead letter, with its deliveries uncounted."""
    fields = read_table(content[1])[0].items()
    table = {ASIDE + name if name in ROUTING else name: field for name, field in fields if name not in PER_DELIVERY}
    properties = read_properties(content[1])
    _make_fit_to_publish(properties, table)
    return write_properties(properties, table)


def read_letter(name: str, cover: Cover, kind: LetterKind, source: str) -> Letter:
    """Ours, Spring AMQP's or RabbitMQ's own. `kind` and `source` stand in for what it does not say."""
    _, header, raw_body = cover.content
    table, content_type = cover.table, cover.content_type
    try:
        stamp = read_stamp(table)
        key, body, headers = unwrap(table, content_type, raw_body, failed=True)
    except ConfigError as newer:
        failure = Failure("NewerFormat", str(newer), "", "", UNTRIED, None)
        return Letter(name, kind, None, raw_body, (), failure, Origin(source))
    message, traceback = _text(table, _MESSAGE), _text(table, _TRACEBACK)
    if stamp and stamp.route in ("invalid", "error"):
        kind = "invalid" if stamp.route == "invalid" else "error"
    else:
        stamp = Stamp(_VERSION, tries=stamp.tries if stamp else Tries(1))
        if death := next(iter(_deaths(table)), None):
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
    return Letter(name, kind, key, body, headers, failure, origin)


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


def _deaths(table: Table) -> list[dict[str, Any]]:
    """The latest first."""
    deaths = field_value(table[b"x-death"]) if b"x-death" in table else None
    return [death for death in deaths if isinstance(death, dict)] if isinstance(deaths, list) else []


def _text(table: Table, name: bytes) -> str:
    return (field_bytes(table[name]) or b"").decode(errors="replace") if name in table else ""


def _cut(text: str, size: int) -> bytes:
    return to_field(text.encode(errors="replace")[:size].decode(errors="ignore").encode())
