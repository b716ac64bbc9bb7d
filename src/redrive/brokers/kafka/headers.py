"""Failure metadata, under the header names and encodings of Spring Kafka's retry topics."""

import re
import time
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from redrive.brokers.records import UNTRIED, Failure, Origin, Route, Tries
from redrive.brokers.subscription import Subscription, name_of
from redrive.message import HeaderPairs

ATTEMPTS = "retry_topic-attempts"
BACKOFF = "retry_topic-backoff-timestamp"
FIRST_TIMESTAMP = "retry_topic-original-timestamp"
GROUP = "kafka_dlt-original-consumer-group"
OURS = "redrive-failure"
# Put before the name of a message's own header that would be taken for ours.
KEPT = "redrive-kept-"
VERSION = 1

_METADATA = (
    *(f"kafka_{family}{part}-" for family in ("", "dlt-") for part in ("original", "exception", "key-exception")),
    ATTEMPTS,
    BACKOFF,
    FIRST_TIMESTAMP,
    OURS,
)
# What a replay leaves behind. It keeps its origin.
_SPENT = tuple(name for name in _METADATA if "original" not in name)
_VERSION_FIELD = re.compile(rb'\{"v":([0-9]{1,6})')
_TIMESTAMP_TYPES = {1: "CreateTime", 2: "LogAppendTime"}
_NAME_BYTES = 255
# The bytes allowed to the error's message and to its traceback: in full, and where that does not fit.
_TEXT_BYTES = ((1024, 4096), (128, 0))
_DAY_MS = 86_400_000
_LAST_MS = 253_402_214_400_000  # Dates end with the year 9999.


class _Note(Struct, omit_defaults=True):
    """What Spring's headers lack."""

    v: int
    tries: Tries = UNTRIED
    route: Route = "retry"
    # Epoch milliseconds. `due` repeats Spring's header, to show whether that is still the one we wrote.
    at: int | None = None
    due: int = 0
    replayed: bool = False
    # The consumer that gave up on it, where others may share the topic.
    by: str = ""


_decode_note = msgspec.json.Decoder(_Note).decode


class Birth(Struct, frozen=True):
    """The record that first failed."""

    topic: str
    partition: int | None
    offset: int | None
    timestamp: int | None
    timestamp_type: str
    group: str

    @classmethod
    def of(cls, topic: str, partition: int, offset: int, stamp: tuple[int, int], group: str) -> "Birth":
        kind = _TIMESTAMP_TYPES.get(stamp[0])
        return cls(topic, partition, offset, stamp[1] if kind else None, kind or "NoTimestampType", group)


class Trail:
    """The headers of a record on a retry or dead-letter topic. Whatever is malformed counts as absent."""

    def __init__(self, headers: HeaderPairs) -> None:
        # The message's own.
        self.headers: list[tuple[str, bytes | None]] = []
        # Spring appends at each hop: the first value tells the origin, and the last the latest failure.
        self._first: dict[str, bytes] = {}
        self._last: dict[str, bytes] = {}
        for name, value in headers:
            if not name.startswith(_METADATA):
                self.headers.append((name.removeprefix(KEPT), value))
            elif value is not None:
                name = name.replace("kafka_dlt-", "kafka_", 1).replace("kafka_key-", "kafka_", 1)
                self._first.setdefault(name, value)
                self._last[name] = value
        version = _VERSION_FIELD.match(self._last.get(OURS, b""))
        # True if a later version of redrive wrote it, so that only Spring's headers were understood.
        self.newer = version is not None and int(version[1]) > VERSION
        self._note = self._read_note()

    @property
    def replayed(self) -> bool:
        """On a retry topic: it was put there bare, or as a dead letter, or has been retried since."""
        return self._note.replayed or self._note.route != "retry" or not self._last

    @property
    def tries(self) -> Tries:
        """Ours, and any that Spring has made since."""
        value, tries = self._last.get(ATTEMPTS, b""), self._note.tries
        attempts = int.from_bytes(value) if len(value) in (1, 4) else 1
        theirs = attempts - _next_attempt(tries) if attempts <= 32767 else 0
        return replace(tries, failed=tries.failed + theirs, inherited=tries.inherited + theirs) if theirs > 0 else tries

    @property
    def due(self) -> float:
        due = _milliseconds(self._last.get(BACKOFF)) or 0
        return due / 1000 if due == self._note.due or due <= time.time() * 1000 + _DAY_MS else 0.0

    @property
    def route(self) -> Route | None:
        return self._note.route if self._note.v else None

    @property
    def failure(self) -> Failure:
        error_type, message, cause_type, traceback = (
            _text(self._last.get(f"kafka_exception-{part}")) for part in ("fqcn", "message", "cause-fqcn", "stacktrace")
        )
        failed_at = None if self._note.at is None else self._note.at / 1000
        return Failure(error_type, message, cause_type, traceback, self.tries, failed_at)

    @property
    def birth(self) -> Birth | None:
        def first(part: str) -> bytes | None:
            return self._first.get(f"kafka_original-{part}")

        if not first("topic"):
            return None
        return Birth(
            _text(first("topic")),
            _fixed(first("partition"), 4),
            _fixed(first("offset"), 8),
            _milliseconds(first("timestamp")) or _milliseconds(self._first.get(FIRST_TIMESTAMP)),
            _text(first("timestamp-type")),
            _text(first("consumer-group")),
        )

    def origin(self, source: str) -> Origin:
        if (birth := self.birth) is None:
            return Origin(source)
        return Origin(birth.topic, birth.partition, birth.offset, birth.timestamp and birth.timestamp / 1000)

    def concerns(self, subscription: Subscription) -> bool:
        """Whether a letter on a shared topic is this consumer's. One that does not say is everyone's."""
        if self._note.by:
            return self._note.by == subscription.consumer
        topic = self.origin(subscription.name).source
        return topic == subscription.name or (subscription.retry is not None and topic == name_of(subscription.retry))

    def _read_note(self) -> _Note:
        try:
            note = _decode_note(self._last[OURS])
        except (KeyError, ValueError, RecursionError):
            return _Note(0)
        tries = note.tries
        counts = (tries.failed, tries.inherited, tries.crashes, *tries.charged)
        times = (note.at or 0, note.due)
        sane = len(counts) < 200 and all(0 <= n < 2**31 for n in counts) and all(0 <= n <= _LAST_MS for n in times)
        return note if sane and note.v == VERSION else _Note(0)


def failure_headers(
    own: HeaderPairs, birth: Birth, route: Route, failure: Failure, *, replayed: bool, by: str = ""
) -> Iterator[HeaderPairs]:
    """The headers for a forwarded record, and then ever smaller ones for a record that does not fit with those."""
    kept = [(KEPT + name if name.startswith((*_METADATA, KEPT)) else name, value) for name, value in own]
    at = None if failure.failed_at is None else round(failure.failed_at * 1000)
    # Rounded up, since a retry must never be early.
    due = min(-int(-failure.due * 1000 // 1), _LAST_MS) if route == "retry" else at or 0
    note = msgspec.json.encode(_Note(VERSION, failure.tries, route, at, due, replayed, by))
    counts = [
        (ATTEMPTS, min(_next_attempt(failure.tries), 2**31 - 1).to_bytes(4)),
        (BACKOFF, _shortest(due)),
        (OURS, note),
    ]
    for message_bytes, traceback_bytes in _TEXT_BYTES:
        yield [*kept, *_exception(failure, message_bytes, traceback_bytes), *_origin(birth), *counts]
    yield [*kept, *counts]
    # A retry without its count would go round for ever.
    if route != "retry":
        yield kept


def replay_mark(ticket: int) -> tuple[str, bytes]:
    return OURS, msgspec.json.encode(_Note(VERSION, Tries(ticket=ticket), replayed=True))


def replay_headers(headers: HeaderPairs, mark: tuple[str, bytes]) -> HeaderPairs:
    return [*[header for header in headers if not header[0].startswith(_SPENT)], mark]


def _exception(failure: Failure, message_bytes: int, traceback_bytes: int) -> HeaderPairs:
    # A traceback's end says the most.
    traceback = failure.traceback.encode()[-traceback_bytes:].decode(errors="ignore") if traceback_bytes else ""
    return [
        ("kafka_exception-fqcn", _cut(failure.error_type, _NAME_BYTES)),
        ("kafka_exception-cause-fqcn", _cut(failure.cause_type, _NAME_BYTES)),
        ("kafka_exception-message", _cut(failure.error_message, message_bytes)),
        ("kafka_exception-stacktrace", traceback.encode()),
    ]


def _origin(birth: Birth) -> HeaderPairs:
    def fixed(number: int | None, width: int) -> bytes | None:
        return None if number is None else number.to_bytes(width, signed=True)

    headers = [
        ("kafka_original-topic", _cut(birth.topic, _NAME_BYTES)),
        ("kafka_original-partition", fixed(birth.partition, 4)),
        ("kafka_original-offset", fixed(birth.offset, 8)),
        ("kafka_original-timestamp", fixed(birth.timestamp, 8)),
        ("kafka_original-timestamp-type", _cut(birth.timestamp_type, 16)),
        (GROUP, _cut(birth.group, _NAME_BYTES)),
        (FIRST_TIMESTAMP, None if birth.timestamp is None else _shortest(birth.timestamp)),
    ]
    return [(name, value) for name, value in headers if value]


def _next_attempt(tries: Tries) -> int:
    return sum(tries.charged) + tries.inherited + 1


def _shortest(number: int) -> bytes:
    """As Java's `BigInteger.toByteArray`."""
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)


def _fixed(value: bytes | None, width: int) -> int | None:
    return int.from_bytes(value, signed=True) if value and len(value) == width else None


def _milliseconds(value: bytes | None) -> int | None:
    number = int.from_bytes(value, signed=True) if value and len(value) <= 8 else -1
    return number if 0 <= number <= _LAST_MS else None


def _cut(text: str, limit: int) -> bytes:
    return text.encode()[:limit].decode(errors="ignore").encode()


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
