"""Counts crashes for a broker that says only that a message was delivered before.

Such a broker counts a clean stop like a crash. So a redelivered message is marked as held before it may run, and a
clean stop takes the mark off. One that comes back still marked was in a crash.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from redrive.brokers.port import Entry, TransportSettings
from redrive.brokers.records import Delivery, History, Tries
from redrive.brokers.shared.crash_journal import Journal, Mark
from redrive.brokers.shared.history import restore
from redrive.errors import BROKER_ERRORS

_STORE_TIMEOUT = 15.0
_WAIT_AFTER_FAILURE = 60.0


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
