"""Runs plain handlers off the event loop.

The standard executor joins its threads at exit, so one stuck handler would keep the process alive. These are daemons.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from types import FrameType
from typing import Any, Generic, TypeVar

from redrive import forks
from redrive.django import close_connections
from redrive.engine.thread_retirement import Retirement
from redrive.errors import Unavailable
from redrive.policy.matchers import matches

# What the handler returned and what it raised. A future's own exception slot would refuse StopIteration.
Outcome = tuple[Any, BaseException | None]
_Given = TypeVar("_Given")


class Threads(Generic[_Given]):
    """The threads on which a plain handler is called, each started when it is first needed."""

    def __init__(self, call: Callable[[_Given], Any], name: str) -> None:
        self._call = call
        self._name = name
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[tuple[_Given, contextvars.Context, asyncio.Future[Outcome]]] = deque()
        # Resting threads wait here. False ends one.
        self._bell: SimpleQueue[bool] = SimpleQueue()
        self._ringing = False
        self._finished: deque[tuple[asyncio.Future[Outcome], Outcome]] = deque()
        self._collecting = False
        self._started = 0
        self._busy = 0
        self._closed = False
        self._retirement = Retirement(name, self._end_idle_threads)

    def submit(self, given: _Given) -> asyncio.Future[Outcome]:
        """Calls the handler on a thread, in the current context."""
        if self._busy >= self._started:
            self._start_thread()
        self._busy += 1
        future: asyncio.Future[Outcome] = self._loop.create_future()
        self._jobs.append((given, contextvars.copy_context(), future))
        self._ring()
        return future

    def close(self) -> None:
        """Ends each thread once it is idle, without waiting for it."""
        self._closed = True
        self._retirement.close()
        self._dismiss(self._bell)

    @classmethod
    def calls_handler(cls, frame: FrameType) -> bool:
        """Whether the frame is the one in which a pool's thread calls the handler."""
        return frame.f_code is cls._run.__code__

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve, name=f"redrive {self._name}", daemon=True).start()
        self._started += 1

    def _dismiss(self, bell: SimpleQueue[bool]) -> None:
        for _ in range(self._started):
            bell.put(False)

    def _end_idle_threads(self) -> None:
        """Busy and new threads will rest at a new bell, so only those that are resting now are dismissed."""
        old, self._bell = self._bell, SimpleQueue()
        self._dismiss(old)
        self._ringing = False
        self._ring()
        if self._closed:
            self._dismiss(self._bell)

    def _thread_ended(self) -> None:
        self._started -= 1
        if self._busy > self._started and not self._closed:
            self._start_thread()
        if self._jobs:
            self._ring()

    def _ring(self) -> None:
        """Wakes one thread, which wakes the next if work is left. Woken together, they would fight for the GIL."""
        if not self._ringing:
            self._ringing = True
            self._bell.put(True)

    def _serve(self) -> None:
        is_fit = True
        while is_fit and self._bell.get():
            self._ringing = False
            with contextlib.suppress(IndexError):
                while is_fit:
                    is_fit = self._run(*self._jobs.popleft())
        close_connections()
        self._retirement.ended()
        self._tell_loop(self._thread_ended)

    def _run(self, given: _Given, context: contextvars.Context, future: asyncio.Future[Outcome]) -> bool:
        """Calls the handler, and returns whether the thread is fit for another message."""
        if self._jobs:
            self._ring()
        depth = forks.depth
        outcome: Outcome
        try:
            outcome = context.run(self._call, given), None
        except BaseException as error:
            outcome = None, error
        if forks.depth != depth:
            forks.exit_child(outcome[1])
        self._finished.append((future, outcome))
        # One wake-up of the loop collects all that have finished by then.
        if not self._collecting:
            self._collecting = True
            self._tell_loop(self._collect)
        if outcome[1] is None:
            self._retirement.has_succeeded = True
            return True
        return not (matches(Unavailable, outcome[1]) and self._retirement.failed())

    def _tell_loop(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop closed while this handler was stuck.
            self._loop.call_soon_threadsafe(callback)

    def _collect(self) -> None:
        self._collecting = False
        while self._finished:
            future, outcome = self._finished.popleft()
            self._busy -= 1
            if not future.done():
                future.set_result(outcome)
