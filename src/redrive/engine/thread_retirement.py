"""Decides when a plain handler's threads are replaced, so that their thread-local connections go with them.

A library such as Django keeps a connection for each thread, and goes on using it after the server has dropped it. The
connection is part of a reference cycle, so it stays open after its thread has ended until the garbage collector finds
it. Replacing threads without collecting would soon use up the server's connections.
"""

import gc
import threading
import time
from collections.abc import Callable

# The most threads that end for their own failures between two collections.
_MOST_UNCOLLECTED = 8
# A collection stops every thread. While messages succeed, the next one waits this many times as long as the last took.
_REST_FACTOR = 30
_LEAST_REST = 1.0
_TICK = 0.05


class Retirement:
    """Retires a thread whose try failed like an outage, and soon afterwards the idle ones, which may be as stale.

    Any thread may call it. It goes by real time, since what it rations is the processor's.
    """

    def __init__(self, name: str, end_idle_threads: Callable[[], None]) -> None:
        # Whether a try has succeeded lately. The pool sets it.
        self.has_succeeded = False
        self._name = name
        self._end_idle_threads = end_idle_threads
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._failures = 0
        self._ended: list[threading.Thread] = []
        self._is_cleaning = False
        self._rest_until = 0.0

    def failed(self) -> bool:
        """Notes that the calling thread's try failed like an outage, and returns whether the thread should end."""
        with self._lock:
            self._failures += 1
            self._start_cleaning()
            return self._failures <= _MOST_UNCOLLECTED

    def ended(self) -> None:
        """Notes that the calling thread is about to end."""
        with self._lock:
            self._ended.append(threading.current_thread())
            self._start_cleaning()

    def close(self) -> None:
        """Stops the cleaning."""
        self._closed.set()

    def _start_cleaning(self) -> None:
        if not (self._is_cleaning or self._closed.is_set()):
            threading.Thread(target=self._clean, name=f"redrive {self._name} cleaner", daemon=True).start()
            self._is_cleaning = True

    def _clean(self) -> None:
        while self._has_work():
            self.has_succeeded = False
            if self._closed.wait(_TICK):
                return
            # When every try fails, a collection holds up no work, and the threads that are left may be the cause.
            is_stalled = self._failures > _MOST_UNCOLLECTED and not self.has_succeeded
            if is_stalled or time.monotonic() >= self._rest_until:
                self._retire_and_collect()

    def _has_work(self) -> bool:
        with self._lock:
            self._is_cleaning = bool(self._failures or self._ended)
            return self._is_cleaning

    def _retire_and_collect(self) -> None:
        with self._lock:
            failures, self._failures = self._failures, 0
        if failures:
            self._end_idle_threads()
            time.sleep(_TICK)
        with self._lock:
            ended, self._ended = self._ended, []
        for thread in ended:
            thread.join()
        began = time.thread_time()
        gc.collect()
        self._rest_until = time.monotonic() + max(_LEAST_REST, _REST_FACTOR * (time.thread_time() - began))
