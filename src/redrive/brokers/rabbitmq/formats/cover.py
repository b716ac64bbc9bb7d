"""Reads a dead letter: ours, Spring AMQP's or RabbitMQ's own."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from redrive.brokers.rabbitmq.formats.envelope import (
    fingerprint,
    unwrap,
)
from redrive.brokers.rabbitmq.formats.failures import (
    ERROR_MESSAGE,
    STAMP_VERSION,
    TRACEBACK,
    Stamp,
    read_stamp,
    replay_properties,
)
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.properties import (
    TIMESTAMP,
    Table,
    field_bytes,
    field_value,
    read_properties,
    read_table,
)
from redrive.brokers.records import UNTRIED, Failure, Letter, LetterKind, Origin, Tries
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError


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

    def replay_properties(self, ticket: int) -> bytes:
        return replay_properties(self.content[1], self.table, self.stamp, ticket)


def read_letter(name: str, cover: Cover, kind: LetterKind, source: str) -> Letter:
    """`kind` and `source` stand in for what it does not say."""
    _, header, raw_body = cover.content
    table, content_type = cover.table, cover.content_type
    try:
        stamp = read_stamp(table)
        key, body, headers = unwrap(table, content_type, raw_body, failed=True)
    except ConfigError as newer:
        failure = Failure("NewerFormat", str(newer), "", "", UNTRIED, None)
        return Letter(name, kind, None, raw_body, (), failure, Origin(source))
    message, traceback = _text(table, ERROR_MESSAGE), _text(table, TRACEBACK)
    if stamp and stamp.route in ("invalid", "error"):
        kind = "invalid" if stamp.route == "invalid" else "error"
    else:
        stamp = Stamp(STAMP_VERSION, tries=stamp.tries if stamp else Tries(1))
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


def _deaths(table: Table) -> list[dict[str, Any]]:
    """The latest first."""
    deaths = field_value(table[b"x-death"]) if b"x-death" in table else None
    return [death for death in deaths if isinstance(death, dict)] if isinstance(deaths, list) else []


def _text(table: Table, name: bytes) -> str:
    return (field_bytes(table[name]) or b"").decode(errors="replace") if name in table else ""
