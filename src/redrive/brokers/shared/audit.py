"""The entries of a consumer's audit log, which operators and consumers both write. They are stored as MessagePack."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from redrive.values import refuse_newer

_VERSION = 1

Verb = Literal["replay", "edit", "discard", "release"]
OrderVerb = Literal["pause", "resume", "retry_now", "dead_letter_now", "outbox_retry", "outbox_discard"]
RewindVerb = Literal["rewind", "rewind_failed"]
Fate = Literal["handled", "retrying", "failed"]


class Action(Struct, frozen=True, tag="action"):
    """One batch of a replay, a discard or a release, a rewind, or an operator's order to the running processes."""

    verb: Verb | OrderVerb | RewindVerb
    by: str
    # When it happened, in epoch time.
    at: float
    # An id that all the batches of one command share.
    run: str
    ids: list[str]
    # For an edit: the body as it was.
    original: bytes | None = None
    # The error of the batch's first letter.
    error: str = ""
    # For an order: why it was given. For a rewind: its time and counts.
    reason: str = ""
    # How the letters were chosen, in words.
    choice: str = ""


class Receipt(Struct, frozen=True, tag="receipt"):
    """A consumer's report of what became of one message of a replay's trial batch."""

    ticket: int
    fate: Fate
    error: str = ""


class Release(Struct, frozen=True, tag="release"):
    """An instruction to free the keys that these dead letters hold."""

    hold_ids: list[str]
    # When it happened, in epoch time.
    at: float


def encode(entry: Action | Receipt | Release) -> bytes:
    """Encodes an entry, with the format's version."""
    return msgspec.msgpack.encode((_VERSION, entry))


def decode(entries: Iterable[bytes]) -> Iterator[Action | Receipt | Release]:
    """Decodes entries, and skips whatever another program has published to the log."""
    for data in entries:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            version, entry = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
            refuse_newer(version, _VERSION, "The audit trail")
            yield msgspec.msgpack.decode(entry, type=Action | Receipt | Release)


def releases(entries: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Release]]:
    """The releases among a log's entries, each with its position."""
    return ((position, entry) for position, data in entries for entry in decode([data]) if isinstance(entry, Release))
