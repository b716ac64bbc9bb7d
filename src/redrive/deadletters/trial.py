"""A replay's first few letters. Each carries a ticket, under which its consumer logs what became of it."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing

from redrive.brokers.records import RawLetter
from redrive.brokers.shared import audit
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.deadletters.progress import Trial

_POLL_INTERVAL = 0.5
# After one has failed again, the others get this long, so that the report says more.
_WAIT_AFTER_FAILURE = 1.0


class TrialBatch:
    """The first few letters of one consumer's replay, and the receipts for them."""

    def __init__(self, consumer: str, box: DeadLetterBox) -> None:
        self._consumer = consumer
        self._box = box
        self._receipts: dict[int, audit.Receipt | None] = {}
        self._has_consumer = True

    @property
    def state(self) -> Trial:
        """What the consumer has reported so far."""
        receipts = [receipt for receipt in self._receipts.values() if receipt]
        fates = Counter(receipt.fate for receipt in receipts)
        errors = {receipt.fate: receipt.error for receipt in receipts}
        error = errors.get("failed") or errors.get("retrying", "")
        counts = fates["handled"], fates["retrying"], fates["failed"]
        return Trial(self._consumer, len(self._receipts), *counts, error, self._has_consumer)

    async def send(self, letters: Sequence[RawLetter]) -> None:
        """Replays the letters, each with a ticket of its own."""
        tickets = {secrets.randbits(48) + 1: raw for raw in letters}
        self._receipts |= dict.fromkeys(tickets)
        await asyncio.gather(*(self._box.resend([raw], ticket=ticket) for ticket, raw in tickets.items()))

    async def watch(self, wait: float | None, report: Callable[[Trial], None]) -> Trial:
        """Returns once all are handled, one has failed again, or `wait` seconds have passed."""
        now = asyncio.get_running_loop().time
        began, listening = now(), asyncio.create_task(self._listen())
        try:
            while not listening.done() and not self.state.failed and (wait is None or now() - began < wait):
                self._has_consumer = await self._box.has_consumer()
                report(self.state)
                await asyncio.wait([listening], timeout=_POLL_INTERVAL)
            if self.state.failed:
                await asyncio.wait([listening], timeout=_WAIT_AFTER_FAILURE)
            if listening.done():
                listening.result()
        finally:
            listening.cancel()
            await asyncio.wait([listening])
        return self.state

    async def _listen(self) -> None:
        async with aclosing(self._box.read_log(follow=True)) as batches:
            async for batch in batches:
                for entry in audit.decode(batch):
                    if isinstance(entry, audit.Receipt) and entry.ticket in self._receipts:
                        self._receipts[entry.ticket] = entry
                state = self.state
                if state.handled + state.failed == state.size:
                    return
