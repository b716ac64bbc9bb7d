"""The entries of a letter box's log, which operators and consumers both write. They are stored as MessagePack."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from redrive.values import refuse_newer

_VERSION = 1

Verb = Literal["replay", "edit", "discard", "release"]
Fate = Literal["handled", "retrying", "failed"]


class Action(Struct, frozen=True, tag="action"):
    """One batch of a replay, a discard or a release."""

    verb: Verb
    by: str
    # Epoch time.
    at: float
    # The same for every batch of one command.
    run: str
    ids: list[str]
    # For an edit: the body as it was, and the error that it met.
    original: bytes | None = None
    error: str = ""


class Receipt(Struct, frozen=True, tag="receipt"):
    """A consumer's word on a message of a trial batch."""

    ticket: int
    fate: Fate
    error: str = ""


class Release(Struct, frozen=True, tag="release"):
    """Frees the keys that these dead letters hold."""

    hold_ids: list[str]
    # Epoch time.
    at: float


def encode(entry: Action | Receipt | Release) -> bytes:
    return msgspec.msgpack.encode((_VERSION, entry))


def decode(entries: Iterable[bytes]) -> Iterator[Action | Receipt | Release]:
    """Passes over whatever another program has published there."""
    for data in entries:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            version, entry = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
            refuse_newer(version, _VERSION, "The audit trail")
            yield msgspec.msgpack.decode(entry, type=Action | Receipt | Release)


def releases(entries: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Release]]:
    """The releases among a log's entries, each with its position."""
    return ((position, entry) for position, data in entries for entry in decode([data]) if isinstance(entry, Release))
