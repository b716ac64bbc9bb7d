"""Reads the client's records a batch at a time, so that the loops run in C."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import Message

from redrive.message import HeaderPairs

# A topic's name and a partition's number.
PartitionId = tuple[str, int]
# A committed offset and its metadata.
Commit = tuple[int, str]

# About what a record costs in memory besides its body.
OVERHEAD = 250
offset_of: Callable[[Message], int] = Message.offset  # type: ignore[assignment]
_headers_of: Callable[[Message], Any] = Message.headers


def memory_of(records: list[Message]) -> int:
    """About how many bytes the records take."""
    return sum(map(len, records)) + OVERHEAD * len(records)


def headers_of(records: list[Message], on_unreadable: Callable[[Message], None] = lambda _: None) -> list[HeaderPairs]:
    """Each record's headers. Call it only once for a record: after a failure the client keeps a half-built list."""
    found: list[HeaderPairs | None] = []
    unread = map(_headers_of, records)
    while len(found) < len(records):
        try:
            found.extend(unread)
        except (UnicodeDecodeError, SystemError):
            # Kafka's protocol has header names in UTF-8, and the client cannot show a record's headers if one is not.
            on_unreadable(records[len(found)])
            found.append(None)
    return [headers or () for headers in found]
