"""A limit on calls in progress, which threads and event loops share."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice

from redrive.forks import reset_in_child
from redrive.guard.parts.turns import Turns
from redrive.values import whole_number

_HORIZON = 10.0
_SHORTEST_HOLD = 0.001
# Calls vary in length, so refused callers are asked back this many times faster than slots come free.
_OVERBOOKING = 4

Wake = Callable[[], object]


class Bulkhead:
    """At most `limit` calls (10 unless given) run at once, and at most `queue` more wait, in order.

    Give one to several guards as their `concurrency`, and they share it. A settings file finds it by `name`.
    """

    def __init__(self, limit: int | None = None, *, queue: int | None = None, name: str | None = None) -> None:
        self.name = name
        self.limit, self.queue = 10, 0
        self.given: dict[str, int] = {}
        self._above: Mapping[str, int] = {}
        self._below: Mapping[str, int] = {}
        self._start_empty()
        self.configure(limit, queue=queue)
        reset_in_child(self, Bulkhead._start_empty)

    def _start_empty(self) -> None:
        self.running = 0
        # Re-entrant, since the garbage collector may close an abandoned call, which then releases its slot.
        self._lock = threading.RLock()
        self._waiting: dict[Wake, None] = {}
        self._turns = Turns(_HORIZON)
        self._usual_hold = self._last_taken = 0.0

    def __repr__(self) -> str:
        return f"Bulkhead({self.limit}, queue={self.queue}, name={self.name!r})"

    @property
    def queued(self) -> int:
        return len(self._waiting)

    def configure(self, limit: int | None = None, *, queue: int | None = None) -> None:
        """Changes what is given. Calls in progress keep their slots."""
        self.given |= checked_size(limit=limit, queue=queue)
        self.overlay(self._above, self._below)

    def overlay(self, above: Mapping[str, int], below: Mapping[str, int]) -> None:
        """Takes a settings file's values: those that beat the code's, and those that the code beats."""
        with self._lock:
            self._above, self._below = above, below
            size = {"limit": 10, "queue": 0, **below, **self.given, **above}
            self.limit, self.queue = size["limit"], size["queue"]
            self._hand_on()

    def take(self, now: float) -> bool:
        self._lock.acquire()  # On the path of every call, this is measurably quicker than `with`.
        try:
            if self.running >= self.limit:
                return False
            self.running += 1
            self._last_taken = now
            return True
        finally:
            self._lock.release()

    def release(self, held: float) -> None:
        self._lock.acquire()
        try:
            if self.running:  # A forked child may finish a call that its parent began.
                self.running -= 1
            self._usual_hold += (held - self._usual_hold) * 0.1
            if self._waiting:
                self._hand_on()
        finally:
            self._lock.release()

    def wait_sync(self, patience: float | None) -> bool:
        """Queues for a slot, if there is room in the queue. Returns whether it got one."""
        if not self.queue:
            return False
        woken = threading.Event()
        if not self._join(woken.set):
            return False
        try:
            woken.wait(patience)
        except BaseException:
            self._abandon(woken.set)
            raise
        return self._leave(woken.set)

    async def wait(self, patience: float | None) -> bool:
        if not self.queue:
            return False
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(woken.set)

        if not self._join(wake):
            return False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await woken.wait()
        except BaseException:
            self._abandon(wake)
            raise
        return self._leave(wake)

    def retry_after(self, now: float, chance: Callable[[], float] | None) -> float:
        """Without `chance` the caller will not return, and is given no turn."""
        with self._lock:
            stalled = 0.0 if self.queue else now - self._last_taken
            gap = min(max(self._usual_hold, stalled, _SHORTEST_HOLD) / max(self.limit, 1) / _OVERBOOKING, 1.0)
            return gap if chance is None else self._turns.book(now, gap, gap, chance)

    def _join(self, wake: Wake) -> bool:
        with self._lock:
            if len(self._waiting) >= self.queue:
                return False
            self._waiting[wake] = None
            self._hand_on()
            return True

    def _leave(self, wake: Wake) -> bool:
        """Returns whether a slot was handed to this waiter."""
        with self._lock:
            handed = wake not in self._waiting
            self._waiting.pop(wake, None)
            return handed

    def _abandon(self, wake: Wake) -> None:
        if self._leave(wake):
            self.release(self._usual_hold)

    def _hand_on(self) -> None:
        for wake in list(islice(self._waiting, max(min(self.limit - self.running, self.queued), 0))):
            del self._waiting[wake]
            self.running += 1
            # If its loop has closed, the slot comes back when the waiter is collected.
            with suppress(RuntimeError):
                wake()


def checked_size(**size: int | None) -> dict[str, int]:
    return {
        name: whole_number(value, f"A bulkhead's {name}", least=1 if name == "limit" else 0)
        for name, value in size.items()
        if value is not None
    }
