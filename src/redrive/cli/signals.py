"""Signal handlers that belong to this process alone. A forked child gets back the ones that they replaced."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from redrive.forks import undone_in_child

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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


if sys.platform != "win32":
    _forking = threading.local()

    def _block() -> None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    # A signal that reached a new child before its handlers were restored would be lost, so it has to wait.
    # Hooks run in the order of their registration, which puts that of `redrive.forks` first.
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_unblock)
