"""Long-lived tasks that take turns at ready messages, so that a message costs no task of its own."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, Literal, Protocol

from redrive.brokers.records import Delivery
from redrive.current import Try, current_try

# The longest that handlers which never wait may keep the event loop from heartbeats, health checks and timers.
_SLICE = 0.005


class Worker(Try):
    __slots__ = ("began", "delivery", "interrupted", "on_thread", "stuck")

    delivery: Delivery

    def __init__(self) -> None:
        super().__init__()
        self.began = 0.0
        self.interrupted: Literal["timeout", "drain"] | None = None
        self.on_thread = False
        self.stuck = False

    def interrupt(self, why: Literal["timeout", "drain"]) -> None:
        """A thread cannot be cancelled: it is marked as late, and in a drain it may still finish its work."""
        if self.interrupted or (self.on_thread and why == "drain"):
            return
        self.interrupted = why
        if not self.on_thread:
            self.task.cancel()


class Work(Protocol):
    def startable(self) -> int: ...

    def take(self) -> Delivery | None: ...

    def run(self, worker: Worker, delivery: Delivery) -> Coroutine[Any, Any, None]: ...


class Workers:
    def __init__(self, work: Work, limit: int, now: Callable[[], float], on_bug: Callable[[Exception], None]) -> None:
        self.all: dict[Worker, None] = {}
        self.closed = False
        self._work = work
        self._limit = limit
        self._now = now
        self._on_bug = on_bug
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._idle: list[asyncio.Future[None]] = []
        self._turn = 0
        self._dispatching = False
        # Doubles while handlers wait on I/O. Handlers that never wait need one worker, and keep it at one.
        self._burst = 1

    @property
    def any_awake(self) -> bool:
        return len(self.all) > len(self._idle)

    def running(self) -> list[Worker]:
        return [worker for worker in self.all if worker.running]

    def wake(self) -> None:
        """Call when there may be new work."""
        if not self._dispatching:
            self._dispatching = True
            self._loop.call_soon(self._dispatch)

    def close(self) -> list[asyncio.Task[None]]:
        self.closed = True
        for worker in self.all:
            worker.task.cancel()
        return [worker.task for worker in self.all]

    def _dispatch(self) -> None:
        self._dispatching = False
        wanted = 0 if self.closed else min(self._work.startable(), len(self._idle) + self._limit - len(self.all))
        for _ in range(min(wanted, self._burst)):
            if not self._idle:
                worker = Worker()
                worker.task = self._loop.create_task(self._serve(worker), context=self._context.copy())
                self.all[worker] = None
            elif not (idle := self._idle.pop()).done():
                idle.set_result(None)
        if wanted > self._burst:
            self._burst *= 2
            self.wake()

    async def _serve(self, worker: Worker) -> None:
        current_try.set(worker)
        take, run, now, snapshot = self._work.take, self._work.run, self._now, contextvars.copy_context
        untouched = snapshot()
        try:
            while True:
                slice_end = now() + _SLICE
                while (delivery := take()) is not None:
                    turn = self._turn = self._turn + 1
                    await run(worker, delivery)
                    # What one handler left in a context variable, or a stray cancellation, must not reach the next.
                    if snapshot() != untouched or worker.task.cancelling():
                        return
                    if self._turn != turn:  # Another worker has run, so the loop is turning.
                        slice_end = worker.began + _SLICE
                    elif worker.began > slice_end:
                        self._burst = 1
                        self.wake()
                        break
                self._idle.append(idle := self._loop.create_future())
                try:
                    await idle
                except asyncio.CancelledError:
                    self._idle = [other for other in self._idle if other is not idle]
                    raise
        except Exception as error:
            self._on_bug(error)
        finally:
            del self.all[worker]
            self.wake()
