"""The event loop that commands run on, and the signals that end them."""

import asyncio
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from redrive.cli.signals import STOP_SIGNALS, handling
from redrive.forks import exit_child, undone_in_child

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_T = TypeVar("_T")
# Wrappers such as `timeout` send one signal twice: to the process, and then to its group.
_ECHO = 0.05
_TIME_TO_UNWIND = 1.0


def calm_collector() -> None:
    """Makes the garbage collector run less often.

    For a process of our own. At its default the collector walks each fetched batch while it is still being built.
    """
    gc.freeze()
    gc.set_threshold(50_000)


def run_loop(main: Coroutine[Any, Any, _T]) -> _T:
    """Runs `main` on a new event loop.

    Unlike `asyncio.run`, this does not wait for ever on a task or an executor's thread that is stuck.
    """
    pid, thresholds = os.getpid(), gc.get_threshold()

    def restore_defaults() -> None:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        # Through this descriptor, the parent's loop would take the child's signals for its own.
        signal.set_wakeup_fd(-1)

    calm_collector()
    loop = new_event_loop()
    try:
        with undone_in_child(restore_defaults):
            return loop.run_until_complete(main)
    finally:
        if os.getpid() != pid:
            exit_child(sys.exception())
        if leftovers := asyncio.all_tasks(loop):
            for task in leftovers:
                task.cancel()
            loop.run_until_complete(asyncio.wait(leftovers, timeout=_TIME_TO_UNWIND))
        loop.close()


@contextmanager
def on_stop_signals(first: Callable[[], object], later: Callable[[int], object]) -> Iterator[None]:
    """Calls `first` on the first SIGINT or SIGTERM, and `later` on any after it.

    Both are called between any two lines of the main thread, so they work while the event loop is blocked.
    """
    first_at: float | None = None

    def handle(number: int, _: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            first()
        elif time.monotonic() - first_at > _ECHO:
            later(number)

    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            stack.enter_context(handling(number, handle))
        yield


def run_cancellable(main: Coroutine[Any, Any, _T]) -> _T:
    """Runs a command's coroutine until it ends or is interrupted.

    Each stop signal cancels `main`, which may tidy up. If it lets that through, the command was interrupted.
    """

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
