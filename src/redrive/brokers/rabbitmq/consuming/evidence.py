"""Finds the messages that were unfinished at two unclean ends.

RabbitMQ says only that a message was delivered before, and counts a clean stop like a crash. So a redelivered message
is marked as held before it may run, and a clean stop takes the mark off. One that comes back still held was in a crash.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from redrive.brokers.rabbitmq.consuming.journal import Journal, Mark
from redrive.brokers.rabbitmq.formats.envelope import fingerprint
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import Content, tag_and_flag
from redrive.brokers.records import Delivery, Tries
from redrive.telemetry.health import Health

_STRIKES = 2
# A whole prefetch is held at a crash, but its far end had hardly begun. Each of these places needs one more strike.
_FURTHER_BACK = (256, 2048)
_PATIENCE = 15.0
_REST = 60.0


class Evidence:
    def __init__(self, journal: Journal, health: Health) -> None:
        self._journal = journal
        self._health = health
        # Of messages that went back with a lost channel, so that a consumer time-out does not restart their ladder.
        self._tries: dict[bytes, Tries] = {}
        self._resting_until = 0.0
        self._struck = 0

    async def examine(self, redelivered: Sequence[Delivery]) -> None:
        """Sets their `suspect` and `tries`. Without the journal, consumption goes on with what this process knows."""
        journal, now = self._journal, asyncio.get_running_loop().time
        judged = False
        try:
            if journal.writable and now() >= self._resting_until:
                async with asyncio.timeout(_PATIENCE):
                    await journal.catch_up()
                    judged = self._judge(redelivered)
                    await journal.flush()
        except (Closed, TimeoutError) as error:
            self._resting_until = now() + _REST
            journal.read_again()
            reason = str(error) or "its journal did not answer"
            self._health.note(f"Crashes on {redelivered[0].shard} go uncounted for a minute: {reason}.", warning=True)
        if not judged:
            self._judge(redelivered)

    def remember(self, delivery: Delivery) -> None:
        identity = fingerprint(delivery.raw)
        before = self._journal.marks.get(identity, Mark())
        if before.crashes != delivery.tries.crashes:
            strikes = before.strikes if delivery.suspect else 0
            self._journal.mark(identity, Mark(strikes, delivery.tries.crashes, self._journal.me))

    def forget(self, delivery: Delivery) -> None:
        """A later message with the same content starts with a clean record."""
        self._journal.mark(fingerprint(delivery.raw), Mark())

    def release(self, deliveries: Iterable[Delivery], unfetched: Iterable[Content], *, durably: bool) -> None:
        """They go back to the queue, and no crash is the cause."""
        journal = self._journal
        for delivery in deliveries:
            identity = fingerprint(delivery.raw)
            journal.mark(identity, replace(journal.marks.get(identity, Mark()), holder=0), durably=durably)
            if delivery.tries.failed:
                self._tries[identity] = delivery.tries
        for content in unfetched:
            # One that came to us redelivered keeps whatever record it has.
            if not tag_and_flag(content[0])[1]:
                journal.mark(fingerprint(content), Mark(), durably=durably)

    def _judge(self, deliveries: Sequence[Delivery]) -> bool:
        journal = self._journal
        for delivery in deliveries:
            identity = fingerprint(delivery.raw)
            before = journal.marks.get(identity, Mark(strikes=1))
            strikes = before.strikes + (before.holder not in (0, journal.me))
            journal.mark(identity, Mark(strikes, before.crashes, journal.me))
            delivery.tries = self._tries.pop(identity, delivery.tries)
            if before.crashes != delivery.tries.crashes:
                delivery.tries = replace(delivery.tries, crashes=before.crashes)
            self._struck += strikes >= _STRIKES
            delivery.suspect = strikes >= _STRIKES + bisect_left(_FURTHER_BACK, self._struck) or before.crashes > 0
        return True
