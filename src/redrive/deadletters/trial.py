"""A replay's trial letters. Each carries a ticket, under which its consumer logs what became of it."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing

from redrive.brokers.records import RawLetter
from redrive.brokers.shared import audit
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.brokers.shared.scratch import IdSet
from redrive.deadletters.causes import COMMON, MOST_WORDINGS, cause_ids
from redrive.deadletters.progress import Trial

_POLL_INTERVAL = 0.5
# After one has failed again, the others get this long, so that the report says more.
_WAIT_AFTER_FAILURE = 1.0
# The most letters that a trial adds for the sake of further causes.
_MOST_ADDED = 90
_MOST_COUNTED = 10_000


class TrialSample:
    """Picks a trial's letters: the first `size`, and one of each further cause, since each may be a different bug."""

    def __init__(self, consumer: str, box: DeadLetterBox, size: int) -> None:
        self._consumer = consumer
        self._box = box
        self._size = size
        self._picked = 0
        # How many letters have been picked, and how many passed over, under each of the ids that `cause_ids` gives.
        self._tried: Counter[str] = Counter()
        self._passed: Counter[str] = Counter()
        self._passed_keys = IdSet()

    def __call__(self, letters: Sequence[RawLetter]) -> list[RawLetter]:
        """Returns the letters of a batch that join the trial."""
        return [raw for raw in letters if self._picked < self._size + _MOST_ADDED and self._picks(raw)]

    def _picks(self, raw: RawLetter) -> bool:
        letter = self._box.read(raw)
        own, various = cause_ids(self._consumer, letter)
        # A letter must not go ahead of an earlier one of its key.
        is_first = not self._box.parks or letter.key is None or letter.key.hex() not in self._passed_keys
        # One-off wordings must not use up the places of the causes that come after them.
        is_cause = self._tried[various] < MOST_WORDINGS or self._passed[own] >= COMMON - 1
        if self._picked < self._size or (own not in self._tried and is_cause and is_first):
            self._picked += 1
            self._tried.update((own, various))
            return True
        if len(self._passed) > _MOST_COUNTED:
            self._passed.clear()
        self._passed[own] += 1
        if self._box.parks and letter.key is not None:
            self._passed_keys.add(letter.key.hex())
        return False


class TrialBatch:
    """The trial letters of one consumer's replay, and the receipts for them. `body` takes the place of theirs."""

    def __init__(self, consumer: str, box: DeadLetterBox, body: bytes | None = None) -> None:
        self._body = body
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
        await asyncio.gather(
            *(self._box.resend([raw], ticket=ticket, body=self._body) for ticket, raw in tickets.items())
        )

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
