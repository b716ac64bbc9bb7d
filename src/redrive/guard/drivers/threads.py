"""Threads for sync calls with a time-out. Unlike an executor's, one that hangs does not keep the process alive."""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_LIFETIME = 60.0

# Does the work, and returns what to call once its thread is free for more.
Job = Callable[[], Callable[[], object]]

_idle: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start(job: Job) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="redrive-guard", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Job]) -> None:
    while job := _next_job(inbox):
        announce = job()
        _idle.append(inbox)
        announce()
        del job, announce


def _next_job(inbox: SimpleQueue[Job]) -> Job | None:
    try:
        return inbox.get(timeout=_IDLE_LIFETIME)
    except Empty:
        try:
            _idle.remove(inbox)
        except ValueError:  # Someone has just chosen this thread.
            return inbox.get()
        return None
