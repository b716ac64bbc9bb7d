"""What a forked child drops of its parent's runtime, so that it behaves like the child of a plain script.

A child gets copies of our signal handlers, locks and sockets, but none of the threads that serve them.
"""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NoReturn, Protocol, TypeVar
from weakref import WeakKeyDictionary

_T = TypeVar("_T")

# The number of forks between the original process and this one. Code that calls a handler compares it before and after,
# to learn whether it has returned in a child.
depth = 0

_undos: dict[object, Callable[[], object]] = {}
_resets: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()
_abandoned: list[object] = []


class _Socket(Protocol):
    def fileno(self) -> int: ...


def reset_in_child(owner: _T, reset: Callable[[_T], object]) -> None:
    """Has every child call `reset(owner)`, for as long as `owner` exists."""
    _resets[owner] = reset


def unlocked_in_child(owner: object, attribute: str) -> None:
    """Gives every child a new re-entrant lock as `attribute` of `owner`, since the old one's holder may be gone."""
    reset_in_child(owner, lambda copy: setattr(copy, attribute, threading.RLock()))


def abandon(connection: object) -> None:
    """Keeps a child's copy of a connection from being collected, which would close it for the parent too."""
    _abandoned.append(connection)


@contextmanager
def undone_in_child(undo: Callable[[], object]) -> Iterator[None]:
    """A child that is forked during this block calls `undo`, innermost block first. Its own children do not."""
    key = object()
    _undos[key] = undo
    try:
        yield
    finally:
        _undos.pop(key, None)


def closed_in_child(sockets: Callable[[], Iterable[_Socket]]) -> AbstractContextManager[None]:
    """A child that is forked during this block lets go of `sockets()`, so that peers see when the parent does."""

    def close() -> None:
        # Each number stays taken, or the copied socket object could later close some other file of the child's.
        with open(os.devnull, "rb") as null:
            for socket in sockets():
                if socket.fileno() >= 0:
                    os.dup2(null.fileno(), socket.fileno(), inheritable=False)

    return undone_in_child(close)


def exit_child(error: BaseException | None) -> NoReturn:
    """Ends a child that has come back into our code, with the status that `error` would give a script.

    Nothing is unwound, since our clean-up would act on the parent's connections and messages.
    """
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            sys.stderr.write(f"{error.code}\n")
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(status)


def _after_fork() -> None:
    global depth
    depth += 1
    while _undos:
        _undos.popitem()[1]()
    for owner, reset in list(_resets.items()):
        reset(owner)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
