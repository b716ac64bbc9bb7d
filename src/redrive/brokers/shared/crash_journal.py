"""Keeps a group's crash marks, and its position in a stream, in a `Store`. `crash_counter.py` interprets the marks."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from itertools import islice

import msgspec
from msgspec import Struct

from redrive.brokers.port import Entry, Log, Store, TransportSettings
from redrive.brokers.shared.tasks import cancel_and_wait, wait_at_most
from redrive.errors import BROKER_ERRORS
from redrive.policy.backoff import Backoff
from redrive.values import refuse_newer

_VERSION = 1
_MAX_MARKS = 200_000
_POLL_INTERVAL = 0.2
_WRITE_BACKOFF = Backoff(0.1, max=5, jitter=0.25)


class Mark(Struct, frozen=True, array_like=True, gc=False):
    """What the journal knows about one message."""

    unclean_ends: int = 0
    crashes: int = 0
    # The writer that has the message, or 0 if that writer gave it back in good order.
    holder: int = 0
    stuck: int = 0


class Position(Struct, frozen=True, array_like=True):
    """How far a group has read, in a source for which the broker stores no offsets."""

    # The offset after the highest one seen, if any was, and the lower ones that are not settled.
    next: int | None
    unfinished: list[int]
    # The epoch time at which the group first read the source.
    since: int
    # Whether its reader stopped here in good order.
    clean: bool


class _JournalEntry(Struct, array_like=True):
    version: int
    writer: int = 0
    # The number of the writer's latest change.
    number: int = 0
    # By the message's fingerprint.
    marks: dict[bytes, Mark] = {}
    position: Position | None = None


class _Versioned(Struct, array_like=True):
    version: int


def position_entry(position: Position) -> bytes:
    """A journal's entry that gives the group this position. Only the holder of the source's lock may append it."""
    return msgspec.msgpack.encode(_JournalEntry(_VERSION, position=position))


class Journal:
    """One writer's view of a group's marks and position. Changes are written in the background, in batches.

    With no `store` it lasts only as long as the process. `writable` says whether the store would answer now.
    """

    def __init__(
        self, store: Store | None, log: Log, settings: TransportSettings, writable: Callable[[], bool] = lambda: True
    ) -> None:
        self.writer_id = secrets.randbits(31) + 1
        self.marks: dict[bytes, Mark] = {}
        self.position: Position | None = None
        self.writable = writable
        self._store = store
        self._log = log
        self._health = settings.health
        self._clock = settings.clock
        self._unwritten: dict[bytes, Mark] = {}
        self._owns_position = False
        # The numbers of the latest change, and of the latest one that is durable.
        self._changed = self._written = 0
        self._progress = asyncio.Event()
        self._read_to = 0
        self._writing: asyncio.Task[None] | None = None

    def mark(self, fingerprint: bytes, mark: Mark, *, durably: bool = True) -> None:
        """Replaces the message's mark."""
        self.marks.pop(fingerprint, None)
        self.marks[fingerprint] = mark
        if durably and self._store:
            self._unwritten[fingerprint] = mark
            self._write_soon()

    def move_to(self, position: Position) -> None:
        """Replaces the group's position. Only the process that reads the source may call this."""
        self.position, self._owns_position = position, True
        self._write_soon()

    async def flush(self, *, while_writable: bool = False) -> None:
        """Waits until the changes so far are durable. If it gives up first, they are still written afterwards."""
        goal = self._changed
        while self._written < goal and (not while_writable or self.writable()):
            self._progress.clear()
            await wait_at_most(_POLL_INTERVAL, self._progress)

    async def read_new_entries(self) -> list[Entry]:
        """All that was written since the last call, for `apply`. It raises what the store raises."""
        if self._store is None:
            return []
        # After a failure it begins again, since a log that was made anew has lower positions.
        after, self._read_to = self._read_to, 0
        async with aclosing(self._store.read(self._log, after=after)) as batches:
            entries = [entry async for batch in batches for entry in batch]
        self._read_to = entries[-1].position if entries else after
        return entries

    def apply(self, entries: Iterable[Entry]) -> None:
        """Takes in what other writers wrote, and passes over anything that is no journal entry."""
        for _, data in entries:
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                version = msgspec.msgpack.decode(data, type=_Versioned).version
                refuse_newer(version, _VERSION, f"The journal {self._log.name}")
                entry = msgspec.msgpack.decode(data, type=_JournalEntry)
                if entry.writer != self.writer_id:
                    for fingerprint, mark in entry.marks.items():
                        self.mark(fingerprint, mark, durably=False)
                    if entry.position and not self._owns_position:
                        self.position = entry.position
        for oldest in list(islice(self.marks, max(0, len(self.marks) - _MAX_MARKS))):
            del self.marks[oldest]

    async def stop_writing(self) -> None:
        """Gives up the position. Marks that are not yet written go with the next change."""
        self._owns_position = False
        await cancel_and_wait(self._writing)
        self._written = self._changed
        self._progress.set()

    def _write_soon(self) -> None:
        if self._store:
            self._changed += 1
            if self._writing is None or self._writing.done():
                self._writing = asyncio.create_task(self._write(self._store))

    async def _write(self, store: Store) -> None:
        subject, failures = f"The failure to write to {self._log.name}", 0
        try:
            while self._written < self._changed:
                number, marks, self._unwritten = self._changed, self._unwritten, {}
                # The position goes in every entry, so that retention never takes the last copy.
                position = self.position if self._owns_position else None
                entry = _JournalEntry(_VERSION, self.writer_id, number, marks, position)
                try:
                    await asyncio.shield(store.append(self._log, msgspec.msgpack.encode(entry)))
                except BROKER_ERRORS as error:
                    self._unwritten = marks | self._unwritten
                    self._health.report(subject, f"Crash marks and stream offsets cannot be stored: {error}")
                    failures += 1
                    await asyncio.sleep(_WRITE_BACKOFF.jittered(failures, self._clock.chance()))
                else:
                    self._written = number
                    self._progress.set()
        finally:
            self._health.clear(subject)
