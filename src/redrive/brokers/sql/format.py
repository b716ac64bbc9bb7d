"""The values that are stored in the broker's tables. docs/internals/sql.md describes the tables."""

from collections.abc import Mapping, Set

import msgspec
from msgspec import Struct

from redrive.brokers.records import Failure, Origin
from redrive.errors import ConfigError

DEFAULT_RETENTION = 7 * 86400

# A row's id is its topic's id times this, plus its offset. That keeps each topic together and in order.
TOPIC_SPAN = 2**40

# A queue is shared out among processes in this many slots, which divide evenly by 2, 3, 4, 5 and 6.
SLOTS = 60
ALL_SLOTS = 2**SLOTS - 1
# These give a pending row's slot. The stride deals neighbouring messages to distant slots, and so to different members.
SLOT_BY_POSITION = f"(message % {SLOTS} * 37 % {SLOTS})"
SLOT_BY_KEY = f"coalesce(lane % {SLOTS}, {SLOT_BY_POSITION})"

# A pending row's `holder` is a member's id, or NULL, or this if its key already had its share of the look-ahead.
DEFERRED = 0

# A member's `ordering` ends in this. That of a process which cannot park does not, so the two never hold slots at once.
CAN_PARK = "+parking"

# The `sender` of rows that are no consumer's retries or dead letters. No queue has this id.
NO_SENDER = 0


class StoredFailure(Struct, frozen=True, omit_defaults=True):
    """Why a message was moved to a failure destination, and from where."""

    failure: Failure
    origin: Origin
    replayed: bool = False
    # The id of its first row, if it was published straight to a failure destination and so has no source offset.
    first_row: int | None = None


class StoredMessage(Struct, array_like=True, gc=False):
    """The `record` column, in MessagePack."""

    key: bytes | None
    body: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]
    published_at: float
    moved: StoredFailure | None = None


decode_message = msgspec.msgpack.Decoder(StoredMessage).decode


def first_row(row: int, moved: StoredFailure | None) -> int | None:
    """The `first_row` of the message in this row of a failure destination."""
    if moved and moved.origin.position is not None:
        return None
    return (moved and moved.first_row) or row


def moved_message_id(source: str, row: int, moved: StoredFailure | None) -> str:
    """The `Message.id` of the message in this row of a failure destination."""
    if first := first_row(row, moved):
        return f"{source}:{first // TOPIC_SPAN}:{first % TOPIC_SPAN}"
    assert moved
    return f"{source}:0:{moved.origin.position}"


def check_format(place: object, version: object, found: Set[str], formats: Mapping[int, Set[str]]) -> int:
    """Returns the version, or raises `ConfigError` unless the tables found are all those of one of the formats."""
    latest = max(formats)
    if isinstance(version, int) and version > latest:
        raise ConfigError(
            f"{place} was written by a newer redrive (format {version}; this release reads {latest}). Upgrade redrive."
        )
    if not isinstance(version, int) or found != formats.get(version):
        raise ConfigError(
            f"{place} has tables with the broker's names ({', '.join(sorted(found))}) that are incomplete or are "
            "another program's. Use another database."
        )
    return version
