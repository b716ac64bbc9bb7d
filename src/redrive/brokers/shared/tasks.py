"""The few things that every adapter does with tasks, events and event loops."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar, cast

_Result = TypeVar("_Result")


class BackgroundTasks:
    """Tasks that nobody waits for. Unlike in a `TaskGroup`, an error goes to `on_error` and cancels nothing."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs the work in a task of its own."""
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)

    def cancel(self) -> None:
        """Cancels the running tasks, without waiting for them."""
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._on_error(error)


async def cancel_and_wait(task: asyncio.Task[None] | None) -> None:
    """Cancels the task, if there is one, and waits for it to end."""
    if task:
        task.cancel()
        await asyncio.wait([task])


async def gather_all(jobs: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """As `asyncio.gather`, but it raises the first error only once no job is running."""
    results = await asyncio.gather(*jobs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[_Result], results)


def mark_as_seen(task: asyncio.Task[None]) -> None:
    """A done-callback that keeps asyncio from logging the error of a task that may never be awaited."""
    if not task.cancelled():
        task.exception()


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    """Returns when the event is set, or when the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    """Has another thread's event loop make the call, unless that loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)
