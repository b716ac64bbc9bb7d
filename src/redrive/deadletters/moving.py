"""Takes letters out of a box, a batch at a time: send the copies, record that, and only then remove them."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

from redrive.brokers.records import RawLetter
from redrive.brokers.shared import audit
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.brokers.shared.leases import POLL_INTERVAL
from redrive.deadletters.filters import Filter

# What a kill can leave both replayed and listed.
BATCH = 1000
_BATCHES_A_SECOND = 10
# A throttled replay lets go of the box this often, so that others get their turn.
_LONGEST_TURN = 20.0

Send = Callable[[Sequence[RawLetter]], Awaitable[None]]


class Mover:
    """The work of one replay, discard or release. `moved` is called after each batch."""

    def __init__(self, verb: audit.Verb, by: str, rate: float | None, moved: Callable[[], None]) -> None:
        self.done = 0
        self._verb = verb
        self._by = by.encode(errors="replace").decode()
        self._run = secrets.token_hex(4)
        self._rate = rate
        self._batch = BATCH if rate is None else min(BATCH, math.ceil(rate / _BATCHES_A_SECOND))
        self._moved = moved
        self._now = asyncio.get_running_loop().time
        self._not_before = 0.0

    async def move_all(self, consumer: str, box: DeadLetterBox, chosen: Filter, send: Send | None) -> None:
        """Moves every chosen letter of one consumer, in as many turns as that takes."""
        while left := await self.move(consumer, box, chosen, send):
            chosen = Filter(ids=left)
            await asyncio.sleep(3 * POLL_INTERVAL)

    async def move(
        self, consumer: str, box: DeadLetterBox, chosen: Filter, send: Send | None, most: float = math.inf
    ) -> list[str]:
        """Takes one turn, and returns the ids still to move. Going on by id leaves out letters that fail again."""
        left: list[str] = []
        deadline = None
        await self._keep_pace(0)
        async with aclosing(box.scan(changing=True, ids=chosen.ids)) as batches:
            async for batch in batches:
                if not (letters := chosen.choose(consumer, box, batch)):
                    continue
                # From the first chosen letter, so that every turn moves some, however long it took to reach them.
                start, deadline = 0, deadline or self._now() + (_LONGEST_TURN if self._rate else math.inf)
                while start < len(letters) and most and max(self._now(), self._not_before) < deadline:
                    part = letters[start : start + int(min(self._batch, most))]
                    await self._keep_pace(len(part))
                    await _despite_cancellation(self._move_batch(box, part, send))
                    start, most = start + len(part), most - len(part)
                left += [raw.id for raw in letters[start:]]
        return left

    async def free_holds(self, box: DeadLetterBox, hold_ids: list[str]) -> None:
        """Frees keys whose letters are missing. The audit trail gets the holds' ids in place of the letters'."""
        for start in range(0, len(hold_ids), BATCH):
            await _despite_cancellation(self._free_batch(box, hold_ids[start : start + BATCH]))

    async def _keep_pace(self, count: int) -> None:
        if self._rate:
            # Only a timer's own lateness is made up for, so no burst follows a wait.
            begins = max(self._not_before, self._now())
            await asyncio.sleep(begins - self._now())
            self._not_before = begins + count / self._rate

    async def _move_batch(self, box: DeadLetterBox, letters: Sequence[RawLetter], send: Send | None) -> None:
        if send:
            await send(letters)
        elif box.parks:
            await box.free_keys([box.read(letter) for letter in letters])
        original, error = None, ""
        if self._verb == "edit":
            letter = box.read(letters[0])
            original, error = letter.body, f"{letter.failure.error_type}: {letter.failure.error_message}"[:500]
        await self._record(box, [raw.id for raw in letters], original, error)
        if self._verb != "release":
            await box.remove(letters)
        self.done += len(letters)
        self._moved()

    async def _free_batch(self, box: DeadLetterBox, hold_ids: list[str]) -> None:
        await box.free_holds(hold_ids)
        await self._record(box, hold_ids)
        self.done += len(hold_ids)
        self._moved()

    async def _record(self, box: DeadLetterBox, ids: list[str], original: bytes | None = None, error: str = "") -> None:
        action = audit.Action(self._verb, self._by, time.time(), self._run, ids, original, error)
        await asyncio.shield(box.write_log(audit.encode(action)))


async def _despite_cancellation(work: Awaitable[None]) -> None:
    """So that Ctrl-C leaves no batch half moved. A second one does not wait."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
