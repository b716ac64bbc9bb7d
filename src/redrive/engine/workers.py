"""Long-lived tasks that take turns at ready messages, so that a message costs no task of its own."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Literal

from redrive.engine.tries import Try

# Why a worker stopped taking messages: there were none, it had kept the event loop for long enough, or its task is
# unfit for another message.
Rest = Literal["idle", "yield", "retire"]


class Worker:
    """One task, and the try that it began last."""

    __slots__ = ("attempt", "dismissed", "task", "variables")

    def __init__(self, task: asyncio.Task[None], variables: contextvars.Context) -> None:
        self.task = task
        self.variables = variables
        self.attempt: Try | None = None
        # The engine has closed, and wants to hear nothing more of its try.
        self.dismissed = False


class Workers:
    """Up to `limit` workers, each started when it is first needed. `work` runs messages on one until it should rest."""

    def __init__(
        self,
        work: Callable[[Worker], Awaitable[Rest]],
        startable: Callable[[], int],
        limit: int,
        on_bug: Callable[[Exception], None],
    ) -> None:
        self._work = work
        self._startable = startable
        self._limit = limit
        self._on_bug = on_bug
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._all: dict[asyncio.Task[None], Worker] = {}
        self._idle: list[asyncio.Future[None]] = []
        self._closed = False
        self._dispatching = False
        # Doubles while handlers wait on I/O. Handlers that never wait need one worker, and keep it at one.
        self._burst = 1

    @property
    def any_awake(self) -> bool:
        """Whether some worker is not idle."""
        return len(self._all) > len(self._idle)

    def running(self) -> list[Try]:
        """The tries in progress."""
        return [attempt for worker in self._all.values() if (attempt := worker.attempt) and attempt.running]

    def wake(self) -> None:
        """Call when there may be new work."""
        if not self._dispatching:
            self._dispatching = True
            self._loop.call_soon(self._dispatch)

    def close(self) -> list[asyncio.Task[None]]:
        """Cancels every worker, and returns their tasks."""
        self._closed = True
        for task, worker in self._all.items():
            worker.dismissed = True
            task.cancel()
        return list(self._all)

    def _dispatch(self) -> None:
        self._dispatching = False
        wanted = 0 if self._closed else min(self._startable(), len(self._idle) + self._limit - len(self._all))
        for _ in range(min(wanted, self._burst)):
            if not self._idle:
                variables = self._context.copy()
                task = self._loop.create_task(self._serve(variables), context=variables)
                # The loop itself raises the exit that ends a worker, so asyncio need not log it too.
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
                self._all.setdefault(task, Worker(task, variables))
            elif not (idle := self._idle.pop()).done():
                idle.set_result(None)
        if wanted > self._burst:
            self._burst *= 2
            self.wake()

    async def _serve(self, variables: contextvars.Context) -> None:
        task = asyncio.current_task()
        assert task
        worker = self._all.setdefault(task, Worker(task, variables))
        try:
            while (rest := await self._work(worker)) != "retire":
                if rest == "yield":
                    self._burst = 1
                    self.wake()
                self._idle.append(idle := self._loop.create_future())
                try:
                    await idle
                except asyncio.CancelledError:
                    self._idle = [other for other in self._idle if other is not idle]
                    raise
        except Exception as error:
            self._on_bug(error)
        finally:
            del self._all[task]
            self.wake()
