"""Failure metadata, under the header names and encodings of Spring Kafka's retry topics."""

import re
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from redrive.brokers.records import UNTRIED, Failure, FailureRecord, Origin, Route, Tries
from redrive.message import HeaderPairs

ATTEMPTS = "retry_topic-attempts"
BACKOFF = "retry_topic-backoff-timestamp"
FIRST_TIMESTAMP = "retry_topic-original-timestamp"
GROUP = "kafka_dlt-original-consumer-group"
OURS = "redrive-failure"
# This is put before the name of a message's own header that would be taken for ours.
KEPT = "redrive-kept-"
VERSION = 1

_METADATA = (
    *(f"kafka_{family}{part}-" for family in ("", "dlt-") for part in ("original", "exception", "key-exception")),
    ATTEMPTS,
    BACKOFF,
    FIRST_TIMESTAMP,
    OURS,
)
# A replay keeps only its origin.
_DROPPED_ON_REPLAY = tuple(name for name in _METADATA if "original" not in name)
_VERSION_FIELD = re.compile(rb'\{"v":([0-9]{1,6})')
_MESSAGE_ID = re.compile(r"(.{1,255}):([0-9]{1,9}):([0-9]{1,18})")
_TIMESTAMP_TYPES = {1: "CreateTime", 2: "LogAppendTime"}
# An origin may come from another client's headers, which can be of any length.
_NAME_BYTES = 255
_MOST_RULES = 196
_DAY_MS = 86_400_000
_LAST_MS = 253_402_214_400_000  # Dates end with the year 9999.


class _OwnHeader(Struct, omit_defaults=True):
    """The header `redrive-failure`, which holds what Spring's headers lack."""

    v: int
    tries: Tries = UNTRIED
    route: Route = "retry"
    # Epoch milliseconds. `due` repeats Spring's header, to show whether that is still the one we wrote.
    at: int | None = None
    due: int = 0
    replayed: bool = False
    # The consumer that gave up on it, since others may share the topic.
    by: str = ""
    # The message's id, where the `kafka_original-` headers are left out or do not give it.
    id: str = ""


_decode_own_header = msgspec.json.Decoder(_OwnHeader).decode


class OriginalRecord(Struct, frozen=True):
    """The record that first failed."""

    topic: str
    partition: int | None
    offset: int | None
    timestamp: int | None
    timestamp_type: str
    group: str
    # The message's id, if a header of ours gave it.
    id: str = ""

    @classmethod
    def of(cls, topic: str, partition: int, offset: int, timestamp: tuple[int, int], group: str) -> "OriginalRecord":
        """Describes a fetched record. `timestamp` is the client's pair of a type and epoch milliseconds."""
        kind = _TIMESTAMP_TYPES.get(timestamp[0])
        return cls(topic, partition, offset, timestamp[1] if kind else None, kind or "NoTimestampType", group)

    def origin(self) -> Origin:
        """The part of it that every broker has."""
        return Origin(self.topic, self.partition, self.offset, self.timestamp and self.timestamp / 1000)


class FailureHeaders:
    """The headers of a record on a retry or dead-letter topic. Whatever is malformed counts as absent."""

    def __init__(self, headers: HeaderPairs) -> None:
        # The headers with which the message was published.
        self.own: list[tuple[str, bytes | None]] = []
        # Spring appends at each hop: the first value tells the origin, and the last the latest failure.
        self._first: dict[str, bytes] = {}
        self._last: dict[str, bytes] = {}
        for name, value in headers:
            if not name.startswith(_METADATA):
                self.own.append((name.removeprefix(KEPT), value))
            elif value is not None:
                name = name.replace("kafka_dlt-", "kafka_", 1).replace("kafka_key-", "kafka_", 1)
                self._first.setdefault(name, value)
                self._last[name] = value
        version = _VERSION_FIELD.match(self._last.get(OURS, b""))
        # Whether a later version of redrive wrote it, so that only Spring's headers were understood.
        self.newer = version is not None and int(version[1]) > VERSION
        self._ours = self._read_own_header()
        self.original = self._read_original()

    def record(self, now: float) -> FailureRecord | None:
        """The failure record, or `None` if there are no failure headers. `now` is the epoch time."""
        if not self._last:
            return None
        ours, last = self._ours, self._last.get
        failure = Failure(
            _text(last("kafka_exception-fqcn")),
            _text(last("kafka_exception-message")),
            _text(last("kafka_exception-cause-fqcn")),
            _text(last("kafka_exception-stacktrace")),
            self._tries(),
            None if ours.at is None else ours.at / 1000,
            due=self._due(now) if ours.route == "retry" else 0.0,
        )
        origin = self.original.origin() if self.original else None
        return FailureRecord(ours.route if ours.v else None, failure, origin, ours.replayed, ours.by)

    def _tries(self) -> Tries:
        """The tries that our header counts, and any that Spring has made since."""
        value, tries = self._last.get(ATTEMPTS, b""), self._ours.tries
        attempts = int.from_bytes(value) if len(value) in (1, 4) else 1
        theirs = attempts - _next_attempt(tries) if attempts <= 32767 else 0
        return replace(tries, failed=tries.failed + theirs, inherited=tries.inherited + theirs) if theirs > 0 else tries

    def _due(self, now: float) -> float:
        """The epoch time at which it is due. Another client's is not believed if it is more than a day ahead."""
        due = _milliseconds(self._last.get(BACKOFF)) or 0
        return due / 1000 if due == self._ours.due or due <= now * 1000 + _DAY_MS else 0.0

    def _read_original(self) -> OriginalRecord | None:
        first, place = self._first.get, _MESSAGE_ID.fullmatch(self._ours.id)
        if not first("kafka_original-topic"):
            return OriginalRecord(place[1], int(place[2]), int(place[3]), None, "", "", place[0]) if place else None
        return OriginalRecord(
            _text(first("kafka_original-topic")),
            _fixed(first("kafka_original-partition"), 4),
            _fixed(first("kafka_original-offset"), 8),
            _milliseconds(first("kafka_original-timestamp")) or _milliseconds(first(FIRST_TIMESTAMP)),
            _text(first("kafka_original-timestamp-type")),
            _text(first("kafka_original-consumer-group")),
            place[0] if place else "",
        )

    def _read_own_header(self) -> _OwnHeader:
        try:
            ours = _decode_own_header(self._last[OURS])
        except (KeyError, ValueError, RecursionError):
            return _OwnHeader(0)
        return ours if ours.v == VERSION and _is_plausible(ours) else _OwnHeader(0)


def failure_headers(
    own: HeaderPairs, original: OriginalRecord, record: FailureRecord, message_id: str = ""
) -> HeaderPairs:
    """The headers of a failed message's copy: its `own`, and as much of the record as its `detail` asks for."""
    kept = [(KEPT + name if name.startswith((*_METADATA, KEPT)) else name, value) for name, value in own]
    if record.detail == "none":
        return kept
    failure, route = record.failure, record.route or "retry"
    at = None if failure.failed_at is None else round(failure.failed_at * 1000)
    # It is rounded up, since a retry must never be early.
    due = min(-int(-failure.due * 1000 // 1), _LAST_MS) if route == "retry" else at or 0
    by = "" if route == "retry" else record.consumer
    if record.detail == "all" and message_id == original.origin().id:
        message_id = ""
    counts = [
        (ATTEMPTS, min(_next_attempt(failure.tries), 2**31 - 1).to_bytes(4)),
        (BACKOFF, _shortest(due)),
        (
            OURS,
            msgspec.json.encode(_OwnHeader(VERSION, failure.tries, route, at, due, record.replayed, by, message_id)),
        ),
    ]
    if record.detail == "counts":
        return [*kept, *counts]
    return [*kept, *_exception(failure), *_origin(original), *counts]


def replay_headers(headers: HeaderPairs, ticket: int, message_id: str = "") -> HeaderPairs:
    """The headers of a replayed copy of the dead letter that has `headers`, and had no room for `message_id`."""
    kept = []
    for header in headers:
        if not header[0].startswith(_DROPPED_ON_REPLAY):
            kept.append(header)
        elif header[0] == OURS and b'"id":' in (header[1] or b"") and (original := FailureHeaders(headers).original):
            message_id = original.id
    return [*kept, _replay_header(ticket, message_id)]


@lru_cache(maxsize=1)
def _replay_header(ticket: int, message_id: str) -> tuple[str, bytes]:
    return OURS, msgspec.json.encode(_OwnHeader(VERSION, Tries(ticket=ticket), replayed=True, id=message_id))


def _is_plausible(header: _OwnHeader) -> bool:
    """Whether the header's numbers fit the fixed-width headers and the commit metadata that they go into."""
    tries = header.tries
    counts = (tries.failed, tries.inherited, tries.crashes, *tries.charged)
    return (
        len(tries.rules) <= len(tries.charged) <= _MOST_RULES
        and all(0 <= count < 2**31 for count in counts)
        and all(0 <= number < 2**64 for number in (tries.ticket, *tries.rules))
        and all(0 <= time <= _LAST_MS for time in (header.at or 0, header.due))
    )


def _exception(failure: Failure) -> HeaderPairs:
    return [
        ("kafka_exception-fqcn", failure.error_type.encode()),
        ("kafka_exception-cause-fqcn", failure.cause_type.encode()),
        ("kafka_exception-message", failure.error_message.encode()),
        ("kafka_exception-stacktrace", failure.traceback.encode()),
    ]


def _origin(original: OriginalRecord) -> HeaderPairs:
    def fixed(number: int | None, width: int) -> bytes | None:
        return None if number is None else number.to_bytes(width, signed=True)

    headers = [
        ("kafka_original-topic", _cut(original.topic, _NAME_BYTES)),
        ("kafka_original-partition", fixed(original.partition, 4)),
        ("kafka_original-offset", fixed(original.offset, 8)),
        ("kafka_original-timestamp", fixed(original.timestamp, 8)),
        ("kafka_original-timestamp-type", _cut(original.timestamp_type, 16)),
        (GROUP, _cut(original.group, _NAME_BYTES)),
        (FIRST_TIMESTAMP, None if original.timestamp is None else _shortest(original.timestamp)),
    ]
    return [(name, value) for name, value in headers if value]


def _next_attempt(tries: Tries) -> int:
    return sum(tries.charged) + tries.inherited + 1


def _shortest(number: int) -> bytes:
    """Encodes the number in the fewest bytes, as Java's `BigInteger.toByteArray` does."""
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
