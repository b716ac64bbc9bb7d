"""Time-outs for async calls. Equal time-outs expire in order, so one timer serves them all."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from itertools import takewhile
from typing import Any


def loop_clock(loop: asyncio.AbstractEventLoop) -> Callable[[], float]:
    """Returns the clock for a loop's calls.

    That is monotonic time, unless the loop has its own, such as virtual time. Its own is shifted to start from the
    present.
    """
    if (getattr(loop.time, "__module__", None) or "").startswith(("asyncio.", "uvloop.")):
        return time.monotonic
    offset = time.monotonic() - loop.time()
    return lambda: loop.time() + offset


class Deadlines:
    """The calls in progress on one loop under one time-out. A call that is no longer in `pending` was cancelled."""

    __slots__ = ("_loop", "_timeout", "_timer_set", "now", "pending")

    def __init__(self, loop: asyncio.AbstractEventLoop, now: Callable[[], float], timeout: float) -> None:
        self._loop, self.now, self._timeout = loop, now, timeout
        self._timer_set = False
        self.pending: dict[object, tuple[float, asyncio.Task[Any]]] = {}

    def watch(self, call: object, task: asyncio.Task[Any], began: float) -> None:
        """Cancels `task` if `call` is still pending when its time-out ends."""
        deadline = began + self._timeout
        self.pending[call] = deadline, task
        if not self._timer_set:
            self._set_timer(deadline)

    def _set_timer(self, deadline: float) -> None:
        self._timer_set = True
        # The timer gets an empty context, so that it does not keep one caller's context variables alive.
        self._loop.call_later(deadline - self.now(), self._expire, deadline, context=contextvars.Context())

    def _expire(self, due: float) -> None:
        # A loop may run a timer a little early.
        now = max(self.now(), due)
        for call in list(takewhile(lambda call: self.pending[call][0] <= now, self.pending)):
            self.pending.pop(call)[1].cancel()
        self._timer_set = False
        if self.pending:
            self._set_timer(next(iter(self.pending.values()))[0])
