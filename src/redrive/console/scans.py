"""Decides when the dead letters are read again, and keeps each page's listing of them."""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from redrive.console.listing import Listing
from redrive.console.snapshot import Snapshot
from redrive.deadletters import DeadLetters, Filter
from redrive.deadletters.filters import EVERYTHING

# Beyond this many, the listing that has gone unused for longest is dropped.
_KEPT = 16
# Between two passes that nobody asked for, the broker rests for at least this long.
_SHORTEST_REST = 3.0
_MANY = 10_000
# A pass that is under way may have missed the latest letters. If it ends within this time, a refresh gets a new one.
_PASS_WAIT = 0.5


class Scans:
    """The latest snapshot of the dead letters, which all pages share, and the pages' listings by id."""

    def __init__(self, letters: DeadLetters, need_broker: Callable[[], Awaitable[None]]) -> None:
        self._letters = letters
        self._need_broker = need_broker
        self._listings: OrderedDict[str, Listing] = OrderedDict()
        # Every letter of the latest snapshot, and the totals of the one before, which stand in until it is complete.
        self._whole: Listing | None = None
        self._earlier_totals: dict[str, Any] | None = None
        self._is_changing = False
        self._has_changed = False

    def latest(self, *, fresh: bool = False) -> Listing:
        """Returns the listing of every letter. A new pass begins if one is due or `fresh`, and the broker is free."""
        whole = self._whole
        if whole and (self._is_changing or not whole.task.done()):
            return whole
        if whole:
            if not (fresh or self._has_changed or time.time() - whole.ended_at > _rest_after(whole)):
                return whole
            self._earlier_totals = None if whole.fault else whole.totals()
        self._whole, self._has_changed = Listing(Snapshot(self._letters, self._need_broker), EVERYTHING), False
        return self._whole

    def totals(self) -> dict[str, Any] | None:
        """Returns the latest counts, or `None` if they are not known. Asking is what keeps them fresh."""
        whole = self.latest()
        if whole.task.done():
            return None if whole.fault else whole.totals()
        return self._earlier_totals or (whole.totals() if whole.total else None)

    async def begin(self, chosen: Filter, replaces: str | None, *, fresh: bool) -> str:
        """Starts a listing in place of the page's earlier one, and returns its id."""
        if fresh and self._whole:
            await asyncio.wait([self._whole.task], timeout=_PASS_WAIT)
        self._drop(replaces)
        if len(self._listings) >= _KEPT:
            self._drop(next(iter(self._listings)))
        whole, id = self.latest(fresh=fresh), secrets.token_hex(6)
        self._listings[id] = whole if chosen == EVERYTHING else Listing(whole.snapshot, chosen)
        return id

    def get(self, id: str) -> Listing | None:
        """Returns the listing with this id, unless it has been dropped."""
        if id in self._listings:
            self._listings.move_to_end(id)
        return self._listings.get(id)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Keeps passes out of a job's way, since on RabbitMQ only one of them can have the queue at a time."""
        self._is_changing = True
        try:
            if self._whole:
                await asyncio.wait([self._whole.task])
            yield
        finally:
            self._is_changing, self._has_changed = False, True

    async def close(self) -> None:
        """Ends the reading that is still under way."""
        listings = [*self._listings.values(), *filter(None, [self._whole])]
        tasks = {task for listing in listings for task in (listing.task, listing.snapshot.task)}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _drop(self, id: str | None) -> None:
        if (listing := self._listings.pop(id or "", None)) and listing.filter != EVERYTHING:
            listing.task.cancel()


def _rest_after(whole: Listing) -> float:
    """Returns the seconds until the next pass. It is longer after a pass over many letters, which loads the broker."""
    took = 0 if whole.fault else whole.ended_at - whole.snapshot.at
    return max(took * (10 if whole.total > _MANY else 2), _SHORTEST_REST)
