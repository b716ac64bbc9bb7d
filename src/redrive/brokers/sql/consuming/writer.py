"""Writes what one member has leased, deferred, annotated, settled and parked, in batches and in order."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import count

from redrive.brokers.shared.confirmations import failed
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.operations import Changes, Holder, LotChanges
from redrive.errors import ConfigError, PublishRefused

# How long a change waits for others to join it when nobody is waiting for it.
_LINGER = 0.01
# This bounds how long the changes to parking lots make one write hold its locks.
_LOT_BYTES = 4 * 2**20
_NOT_A_MEMBER = "This process is no longer a member of the group."


class ChangeWriter:
    """One member's writes. After a refusal it writes no more, and calls `on_refusal`, with `None` if evicted."""

    def __init__(self, database: Database, holder: Holder, on_refusal: Callable[[Exception | None], None]) -> None:
        self._database = database
        self._holder = holder
        self._on_refusal = on_refusal
        self._numbers = count(1)
        self._next: Changes | None = None
        self._next_written = asyncio.Event()
        self._last_written = asyncio.Event()
        self._last_written.set()
        # Each write takes the oldest of these along, and it stays here until that write has ended.
        self._lot_changes: deque[tuple[LotChanges, asyncio.Future[None]]] = deque()
        self._filling: LotChanges | None = None
        self._closed = False
        self._timer: asyncio.TimerHandle | None = None
        self._wanted = asyncio.Event()
        self._task = asyncio.create_task(self._write_all())

    @property
    def changes(self) -> Changes:
        """The next batch, to add to."""
        if self._next is None:
            self._next = Changes(next(self._numbers))
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._wanted.set)
        return self._next

    def park(self, slot: int, key: bytes, value: bytes | None) -> asyncio.Future[None]:
        """Puts a record in the slot's lot, or deletes it if there is no value. The future ends when that is durable."""
        if self._closed:
            return failed(PublishRefused(_NOT_A_MEMBER))
        if self._filling is None or len(self._filling.data) >= _LOT_BYTES:
            self._filling = LotChanges()
            self._lot_changes.append((self._filling, asyncio.get_running_loop().create_future()))
            self._wanted.set()
        self._filling.add(slot, key, value)
        return self._lot_changes[-1][1]

    async def flush(self) -> None:
        """Returns once all changes so far are written, or never will be."""
        parking = [confirmation for _, confirmation in self._lot_changes]
        if self._next:
            self._wanted.set()
        await (self._next_written if self._next else self._last_written).wait()
        if parking:
            await asyncio.wait(parking)

    def close(self) -> None:
        """Drops what is not yet written."""
        self._closed = True
        self._task.cancel()
        self._next_written.set()
        self._last_written.set()
        while self._lot_changes:
            failed(PublishRefused(_NOT_A_MEMBER), self._lot_changes.popleft()[1])

    async def _write_all(self) -> None:
        refusal = None
        try:
            while await self._wanted.wait():
                self._wanted.clear()
                changes = self.changes if self._lot_changes else self._next
                if self._timer:
                    self._timer.cancel()
                if changes:
                    self._next, self._last_written, self._next_written = None, self._next_written, asyncio.Event()
                    if not await (self._save_with_lots(changes) if self._lot_changes else self._save(changes)):
                        break
                    self._last_written.set()
                if self._lot_changes:
                    self._wanted.set()
        except Exception as error:
            refusal = error
        self._on_refusal(refusal)
        self.close()

    async def _save(self, changes: Changes) -> bool:
        return await self._database.retrying(self._database.save, self._holder, changes)

    async def _save_with_lots(self, changes: Changes) -> bool:
        changes.lots, confirmation = self._lot_changes[0]
        if self._filling is changes.lots:
            self._filling = None
        try:
            if not await self._save(changes):
                return False
        except ConfigError as error:
            # A lot that refuses must not stop the keys that need no parking.
            self._lot_changes.popleft()
            failed(PublishRefused(str(error)), confirmation)
            changes.lots = LotChanges()
            return await self._save(changes)
        self._lot_changes.popleft()
        confirmation.set_result(None)
        return True
