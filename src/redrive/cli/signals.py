"""Signal handlers that belong to this process alone. A forked child gets back the ones that they replaced."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from redrive.forks import undone_in_child

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Wrappers such as `timeout` send one signal twice: to the process, and then to its group.
_REPEAT_WINDOW = 0.05


@contextmanager
def handling(number: int, handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Has `handler` take the signal `number` during this block."""
    previous = signal.signal(number, handler)

    def restore_in_child() -> None:
        if signal.getsignal(number) is handler:  # The app may have set one of its own since.
            signal.signal(number, previous)

    try:
        with undone_in_child(restore_in_child):
            yield
    finally:
        signal.signal(number, previous)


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
        elif time.monotonic() - first_at > _REPEAT_WINDOW:
            later(number)

    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            stack.enter_context(handling(number, handle))
        yield


if sys.platform != "win32":
    _forking = threading.local()

    def _block() -> None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    # A signal that reached a new child before its handlers were restored would be lost, so it has to wait.
    # Hooks run in the order of their registration, which puts that of `redrive.forks` first.
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_unblock)
