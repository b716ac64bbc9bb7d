"""Takes letters out of a box, a batch at a time: send the copies, record that, and only then remove them."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from itertools import islice

from redrive.brokers.records import Letter, RawLetter
from redrive.brokers.shared import audit
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.brokers.shared.leases import POLL_INTERVAL
from redrive.brokers.shared.scratch import IdSet
from redrive.deadletters.filters import Filter

# What a kill can leave both replayed and listed.
BATCH = 1000
_BATCHES_A_SECOND = 10
# A throttled replay lets go of the box this often, so that others get their turn.
_LONGEST_TURN = 20.0
_LONGEST_NOTE = 500

Send = Callable[[Sequence[RawLetter]], Awaitable[None]]
Sample = Callable[[Sequence[RawLetter]], Sequence[RawLetter]]


class Mover:
    """The work of one replay, discard or release. `moved` is called after each batch."""

    def __init__(
        self, verb: audit.Verb, by: str, chosen: Filter, rate: float | None, moved: Callable[[], None]
    ) -> None:
        self.done = 0
        self._verb = verb
        self._by = by.encode(errors="replace").decode()
        self._choice = chosen.describe().encode(errors="replace").decode()
        self._is_one_letter = chosen.size == 1
        self._run = secrets.token_hex(4)
        self._rate = rate
        self._batch = BATCH if rate is None else min(BATCH, math.ceil(rate / _BATCHES_A_SECOND))
        self._moved = moved
        self._now = asyncio.get_running_loop().time
        self._not_before = 0.0

    async def move_all(self, consumer: str, box: DeadLetterBox, chosen: Filter, send: Send | None) -> None:
        """Moves every chosen letter of one consumer, in as many turns as that takes."""
        while left := await self.move(consumer, box, chosen, send):
            chosen = Filter(letters={consumer: left})
            await asyncio.sleep(3 * POLL_INTERVAL)

    async def move(
        self, consumer: str, box: DeadLetterBox, chosen: Filter, send: Send | None, sample: Sample | None = None
    ) -> IdSet:
        """Takes one turn, and returns the ids still to move. Going on by id leaves out letters that fail again.

        With `sample`, it moves only the letters that this picks from each batch.
        """
        left, deadline = IdSet(), None
        await self._keep_pace(0)
        async with aclosing(box.scan(changing=True, ids=chosen.ids_of(consumer))) as batches:
            async for batch in batches:
                # A batch that is at hand comes without a wait, and others may share this loop.
                await asyncio.sleep(0)
                if not (letters := chosen.choose(consumer, box, batch)):
                    continue
                picked, moved = sample(letters) if sample else letters, 0
                # From the first chosen letter, so that every turn moves some, however long it took to reach them.
                deadline = deadline or self._now() + (_LONGEST_TURN if self._rate else math.inf)
                while moved < len(picked) and max(self._now(), self._not_before) < deadline:
                    part = picked[moved : moved + self._batch]
                    await self._keep_pace(len(part))
                    await _despite_cancellation(self._move_batch(box, part, send))
                    moved += len(part)
                if moved < len(letters):
                    gone = {raw.id for raw in picked[:moved]}
                    left.update(raw.id for raw in letters if raw.id not in gone)
        return left

    async def free_holds(self, box: DeadLetterBox, hold_ids: Iterator[str]) -> None:
        """Frees keys whose letters are missing. The audit trail gets the holds' ids in place of the letters'."""
        while batch := list(islice(hold_ids, BATCH)):
            await _despite_cancellation(self._free_batch(box, batch))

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
        await self._record(box, [raw.id for raw in letters], box.read(letters[0]))
        if self._verb != "release":
            await box.remove(letters)
        self.done += len(letters)
        self._moved()

    async def _free_batch(self, box: DeadLetterBox, hold_ids: list[str]) -> None:
        await box.free_holds(hold_ids)
        await self._record(box, hold_ids)
        self.done += len(hold_ids)
        self._moved()

    async def _record(self, box: DeadLetterBox, ids: list[str], first: Letter | None = None) -> None:
        original, error, choice = None, "", self._choice
        if first:
            original = first.body if self._verb == "edit" else None
            error = ": ".join(filter(None, (first.failure.error_type, first.failure.error_message)))
            if self._is_one_letter and first.key is not None and "key " not in choice:
                choice += f", {Filter(key=first.key).describe()}"
        error, choice = error[:_LONGEST_NOTE], choice[:_LONGEST_NOTE]
        action = audit.Action(self._verb, self._by, time.time(), self._run, ids, original, error, choice=choice)
        await asyncio.shield(box.write_log(audit.encode(action)))


async def _despite_cancellation(work: Awaitable[None]) -> None:
    """Finishes the work even if cancelled, so that Ctrl-C leaves no batch half moved. A second one does not wait."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
