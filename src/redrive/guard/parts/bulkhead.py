"""A limit on calls in progress, which threads and event loops share."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice

from redrive.forks import reset_in_child
from redrive.guard.parts.stagger import Stagger
from redrive.values import whole_number

_HORIZON = 10.0
_SHORTEST_HOLD = 0.001
# Calls vary in length, so refused callers are asked back this many times faster than slots come free.
_OVERBOOKING = 4

Wake = Callable[[], object]


class Bulkhead:
    """A limit on concurrent calls: at most `limit` (10 unless given) run, and at most `queue` more wait, in order.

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
        # The lock is re-entrant, since the garbage collector may close an abandoned call, which releases its slot.
        self._lock = threading.RLock()
        self._waiting: dict[Wake, None] = {}
        self._stagger = Stagger(_HORIZON)
        self._mean_hold = self._last_taken = 0.0

    def __repr__(self) -> str:
        return f"Bulkhead({self.limit}, queue={self.queue}, name={self.name!r})"

    @property
    def queued(self) -> int:
        """How many calls are waiting for a slot."""
        return len(self._waiting)

    def configure(self, limit: int | None = None, *, queue: int | None = None) -> None:
        """Changes the limit or the queue's length. Calls in progress keep their slots."""
        self.given |= checked_size(limit=limit, queue=queue)
        self.overlay(self._above, self._below)

    def overlay(self, above: Mapping[str, int], below: Mapping[str, int]) -> None:
        """Applies a settings file's values: `above` overrides the code's settings, and `below` gives defaults."""
        with self._lock:
            self._above, self._below = above, below
            size = {"limit": 10, "queue": 0, **below, **self.given, **above}
            self.limit, self.queue = size["limit"], size["queue"]
            self._wake_waiters()

    def take(self, now: float) -> bool:
        """Takes a slot if one is free, and returns whether it did."""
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
        """Gives back a slot that was held for `held` seconds."""
        self._lock.acquire()
        try:
            if self.running:  # A forked child may finish a call that its parent began.
                self.running -= 1
            self._mean_hold += (held - self._mean_hold) * 0.1
            if self._waiting:
                self._wake_waiters()
        finally:
            self._lock.release()

    def wait_sync(self, max_wait: float | None) -> bool:
        """Queues for a slot, if there is room in the queue. Returns whether it got one."""
        if not self.queue:
            return False
        woken = threading.Event()
        if not self._enqueue(woken.set):
            return False
        try:
            woken.wait(max_wait)
        except BaseException:
            self._abandon(woken.set)
            raise
        return self._dequeue(woken.set)

    async def wait(self, max_wait: float | None) -> bool:
        """Does what `wait_sync` does, without blocking the event loop."""
        if not self.queue:
            return False
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(woken.set)

        if not self._enqueue(wake):
            return False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(max_wait):
                    await woken.wait()
        except BaseException:
            self._abandon(wake)
            raise
        return self._dequeue(wake)

    def retry_after(self, now: float, chance: Callable[[], float] | None) -> float:
        """Returns how long a refused caller should wait.

        `chance` is `None` for a caller that will not come back, and then no time is reserved for it.
        """
        with self._lock:
            stalled = 0.0 if self.queue else now - self._last_taken
            gap = min(max(self._mean_hold, stalled, _SHORTEST_HOLD) / max(self.limit, 1) / _OVERBOOKING, 1.0)
            return gap if chance is None else self._stagger.reserve(now, gap, gap, chance)

    def _enqueue(self, wake: Wake) -> bool:
        with self._lock:
            if len(self._waiting) >= self.queue:
                return False
            self._waiting[wake] = None
            self._wake_waiters()
            return True

    def _dequeue(self, wake: Wake) -> bool:
        """Returns whether a slot was handed to this waiter."""
        with self._lock:
            handed = wake not in self._waiting
            self._waiting.pop(wake, None)
            return handed

    def _abandon(self, wake: Wake) -> None:
        if self._dequeue(wake):
            self.release(self._mean_hold)

    def _wake_waiters(self) -> None:
        for wake in list(islice(self._waiting, max(min(self.limit - self.running, self.queued), 0))):
            del self._waiting[wake]
            self.running += 1
            # If its loop has closed, the slot comes back when the waiter is collected.
            with suppress(RuntimeError):
                wake()


def checked_size(**size: int | None) -> dict[str, int]:
    """Checks a bulkhead's `limit` and `queue`, and returns those that were given."""
    return {
        name: whole_number(value, f"A bulkhead's {name}", least=1 if name == "limit" else 0)
        for name, value in size.items()
        if value is not None
    }
