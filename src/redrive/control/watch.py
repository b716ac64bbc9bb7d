"""Reads an app's log of heartbeats, and follows it to keep a roster up to date."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress

from redrive.brokers.port import Log, Store
from redrive.control import logs
from redrive.control.logs import Heartbeat
from redrive.control.roster import NEXT_HEARTBEAT, Roster

# Five minutes of thirty processes, or two heartbeats each of over a thousand.
RECENT = 3000


class Watch:
    """The heartbeats of an app: those in `backlog`, and those that arrive during `following`."""

    def __init__(self, store: Store, log: Log, backlog: list[Heartbeat], position: int) -> None:
        self.backlog = backlog
        self.roster = Roster(backlog)
        self._store = store
        self._log = log
        self._position = position
        self._changed = asyncio.Event()
        self._follower: asyncio.Task[None] | None = None

    @classmethod
    async def read(cls, store: Store, log: Log, *, last: int | None = RECENT) -> "Watch":
        """Reads the log's newest entries, or with `last=None` all of them."""
        backlog: list[Heartbeat] = []
        latest: dict[str, Heartbeat] = {}
        position = 0
        async with aclosing(store.read(log, last=last)) as batches:
            async for batch in batches:
                position = batch[-1].position
                for beat in logs.decode(batch, Heartbeat):
                    if earlier := latest.get(beat.run):
                        earlier.packed = b""  # It is most of the memory, and only the latest is ever unpacked.
                    latest[beat.run] = beat
                    backlog.append(beat)
        return cls(store, log, backlog, position)

    @asynccontextmanager
    async def following(self, on_heartbeat: Callable[[Heartbeat], None] = lambda _: None) -> AsyncIterator[None]:
        """Hears new heartbeats during the block."""
        self._follower = asyncio.create_task(self._follow(on_heartbeat))
        self._follower.add_done_callback(lambda _: self._changed.set())
        try:
            yield
        finally:
            self._follower.cancel()
            await asyncio.gather(self._follower, return_exceptions=True)

    async def until(self, is_met: Callable[[], bool], time_limit: float) -> None:
        """Returns once the condition is met or the time is up. It raises if the log can no longer be followed."""
        assert self._follower
        with suppress(TimeoutError):
            async with asyncio.timeout(time_limit):
                while not is_met():
                    if self._follower.done():
                        return self._follower.result()
                    self._changed.clear()
                    await self._changed.wait()
        return None

    async def settle_doubts(self) -> None:
        """Waits for a heartbeat from each process whose own clock does not show that it is alive."""
        await self.until(lambda: not self.roster.in_doubt, NEXT_HEARTBEAT)
        self.roster.end_doubt()

    async def _follow(self, on_heartbeat: Callable[[Heartbeat], None]) -> None:
        async with aclosing(self._store.read(self._log, after=self._position, follow=True)) as batches:
            async for batch in batches:
                for beat in logs.decode(batch, Heartbeat):
                    self.roster.hear(beat)
                    on_heartbeat(beat)
                self._changed.set()
