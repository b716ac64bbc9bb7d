"""Counts crashes for a broker that says only that a message was delivered before.

Such a broker counts a clean stop like a crash. So a redelivered message is marked as held before it may run, and a
clean stop takes the mark off. One that comes back still marked was in a crash. The marks are kept in a `Store`.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from redrive.brokers.port import Entry, Log, Store, TransportSettings
from redrive.brokers.records import Delivery, History, Tries
from redrive.brokers.shared.history import restore
from redrive.brokers.shared.tasks import cancel_and_wait, wait_at_most
from redrive.errors import BROKER_ERRORS
from redrive.policy.backoff import Backoff
from redrive.values import refuse_newer

_VERSION = 1
_MAX_MARKS = 200_000
_STORE_TIMEOUT = 15.0
_WAIT_AFTER_FAILURE = 60.0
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


class CrashCounter:
    """Turns a journal's marks into the `History` of redelivered messages. Keep one through a receiver's rejoins.

    `fingerprint` gives a few bytes that are the same on every delivery of a message.
    """

    def __init__(self, journal: Journal, fingerprint: Callable[[Delivery], bytes], settings: TransportSettings) -> None:
        self._journal = journal
        self._fingerprint = fingerprint
        self._health = settings.health
        self._now = settings.clock.now
        # The tries of messages that went back with a lost connection, so that their ladder does not begin again.
        self._tries: dict[bytes, Tries] = {}
        self._skip_store_until = 0.0

    async def examine(self, redelivered: Sequence[tuple[Delivery, History]]) -> None:
        """Fills in their histories and marks them as held. If the store fails, it uses what this process knows."""
        entries: list[Entry] = []

        async def read() -> None:
            entries.extend(await self._journal.read_new_entries())

        source = redelivered[0][0].shard.source
        await self._try_store(read, source)
        self._journal.apply(entries)
        for delivery, history in redelivered:
            self._hold(delivery, history)
        await self._try_store(self._journal.flush, source)

    def annotate(self, delivery: Delivery) -> None:
        """Stores its counts of crashes and stuck handlers, if they have changed."""
        fingerprint, journal = self._fingerprint(delivery), self._journal
        before = journal.marks.get(fingerprint, Mark())
        tries = delivery.tries
        if (before.crashes, before.stuck) != (tries.crashes, tries.stuck):
            unclean_ends = before.unclean_ends if delivery.suspect else 0
            journal.mark(fingerprint, Mark(unclean_ends, tries.crashes, journal.writer_id, tries.stuck))

    def forget(self, delivery: Delivery) -> None:
        """Clears a settled suspect's mark, so that a later message with the same content is no suspect."""
        self._journal.mark(self._fingerprint(delivery), Mark())

    def release(self, deliveries: Iterable[Delivery], unfetched: Iterable[bytes], *, durably: bool) -> None:
        """Notes that messages go back to the broker, and that no crash is the cause.

        `unfetched` has the fingerprints of first deliveries that arrived and were never passed on.
        """
        journal = self._journal
        for delivery in deliveries:
            fingerprint = self._fingerprint(delivery)
            journal.mark(fingerprint, replace(journal.marks.get(fingerprint, Mark()), holder=0), durably=durably)
            if delivery.tries.failed:
                self._tries[fingerprint] = delivery.tries
        for fingerprint in unfetched:
            journal.mark(fingerprint, Mark(), durably=durably)

    def _hold(self, delivery: Delivery, history: History) -> None:
        fingerprint, journal = self._fingerprint(delivery), self._journal
        # With no mark, it was on its first delivery when its process died.
        before = journal.marks.get(fingerprint, Mark(unclean_ends=1))
        unclean_ends = before.unclean_ends + (before.holder not in (0, journal.writer_id))
        journal.mark(fingerprint, replace(before, unclean_ends=unclean_ends, holder=journal.writer_id))
        history.unclean_ends = unclean_ends
        # The tries that the message itself carries are the starting point.
        restore(delivery, history)
        tries = self._tries.pop(fingerprint, delivery.tries)
        crashes = max(before.crashes, delivery.tries.crashes)
        history.tries = delivery.tries = replace(tries, crashes=crashes, stuck=before.stuck)

    async def _try_store(self, use: Callable[[], Awaitable[None]], source: str) -> None:
        if not self._journal.writable() or self._now() < self._skip_store_until:
            return
        try:
            async with asyncio.timeout(_STORE_TIMEOUT):
                await use()
        except (*BROKER_ERRORS, TimeoutError) as error:
            self._skip_store_until = self._now() + _WAIT_AFTER_FAILURE
            reason = str(error).rstrip(".") or "its journal did not answer"
            self._health.note(f"Crashes on {source} go uncounted for a minute: {reason}.", warning=True)
