"""Threads for sync calls with a time-out. Unlike an executor's, one that hangs does not keep the process alive."""

import os
import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_IDLE_LIFETIME = 60.0

_T = TypeVar("_T")
# The caller's context variables, a function that does not raise, its arguments, and where its result goes.
_Job = tuple[Context, Callable[..., Any], tuple[Any, ...], SimpleQueue[Any]]

_idle: list[SimpleQueue[_Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start(function: Callable[..., _T], *args: Any) -> SimpleQueue[_T]:
    """Runs a function on an idle or new thread, and returns the queue that will receive its result.

    The result comes only once the thread is idle again, so calls in a row share one thread.
    """
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="redrive-guard", daemon=True).start()
    reply: SimpleQueue[_T] = SimpleQueue()
    inbox.put((copy_context(), function, args, reply))
    return reply


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while job := _next_job(inbox):
        context, function, args, reply = job
        result = context.run(function, *args)
        _idle.append(inbox)
        reply.put(result)
        del job, context, function, args, reply, result  # An idle thread must keep nothing of its last call alive.


def _next_job(inbox: SimpleQueue[_Job]) -> _Job | None:
    try:
        return inbox.get(timeout=_IDLE_LIFETIME)
    except Empty:
        try:
            _idle.remove(inbox)
        except ValueError:  # Someone has just chosen this thread.
            return inbox.get()
        return None
