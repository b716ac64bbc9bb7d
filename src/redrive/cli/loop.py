"""The event loop that commands run on, and the signals that end them."""

import asyncio
import gc
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_T = TypeVar("_T")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Wrappers such as `timeout` send one signal twice: to the process, and then to its group.
_ECHO = 0.05
_TIME_TO_UNWIND = 1.0


def calm_collector() -> None:
    """For a process of our own. At its default the collector walks each fetched batch while it is still being built."""
    gc.freeze()
    gc.set_threshold(50_000)


def run_loop(main: Coroutine[Any, Any, _T]) -> _T:
    """Unlike `asyncio.run`, this does not wait for ever on a task or an executor's thread that is stuck."""
    calm_collector()
    loop = new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(main)
    finally:
        if leftovers := asyncio.all_tasks(loop):
            for task in leftovers:
                task.cancel()
            loop.run_until_complete(asyncio.wait(leftovers, timeout=_TIME_TO_UNWIND))
        loop.close()


@contextmanager
def on_stop_signals(first: Callable[[], object], later: Callable[[int], object]) -> Iterator[None]:
    """Both are called between any two lines of the main thread, so they work while the event loop is blocked."""
    first_at: float | None = None

    def handle(number: int, _: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            first()
        elif time.monotonic() - first_at > _ECHO:
            later(number)

    previous = [signal.signal(number, handle) for number in _STOP_SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(_STOP_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


def run_cancellable(main: Coroutine[Any, Any, _T]) -> _T:
    """Each stop signal cancels `main`, which may tidy up. If it lets that through, the command was interrupted."""

    async def guarded() -> _T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(main)

        def cancel(*_: object) -> None:
            loop.call_soon_threadsafe(task.cancel)

        with on_stop_signals(cancel, cancel):
            return await task

    try:
        return run_loop(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
