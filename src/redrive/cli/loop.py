"""The event loop that commands run on."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from redrive.cli.signals import on_stop_signals
from redrive.forks import exit_child, undone_in_child

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_T = TypeVar("_T")
_TIME_TO_UNWIND = 1.0


def calm_collector() -> None:
    """Makes the garbage collector run less often. Call it only in a process that redrive owns.

    At its default the collector walks each fetched batch while it is still being built.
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
