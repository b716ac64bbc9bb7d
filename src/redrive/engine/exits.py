"""Tells the exit of the program that hosts an app from an error of the handler that happened to be running."""

import traceback
from itertools import pairwise
from types import FrameType

from redrive.engine.threads import Threads


def is_hosts_exit(error: BaseException) -> bool:
    """Returns whether a signal to the program raised this error, and not the message's handler.

    Python runs a signal handler between any two lines of the main thread, so its exit seems to be the handler's.
    """
    if isinstance(error, Exception):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # No signal handler runs on a plain handler's thread.
    if any(Threads.calls_handler(frame) for frame in frames):
        return False
    # Python's own handler of SIGINT has no frame.
    if isinstance(error, KeyboardInterrupt):
        return True
    return any(_was_given(callee, caller) for caller, callee in pairwise(frames))


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    """Returns whether `callee` was passed its caller's frame, which only a signal handler is."""
    for value in callee.f_locals.values():
        if any(argument is caller for argument in (value if type(value) is tuple else (value,))):
            return True
    return False
