"""Calls on daemon threads, which work until the process ends and never keep it alive."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any


class DaemonExecutor(ThreadPoolExecutor):
    """A fixed pool of daemon threads.

    The standard pool refuses work as soon as the main thread has returned, though other threads may still publish and
    exit handlers have yet to flush. This subclasses it only because asyncio accepts no other default executor.
    """

    def __init__(self, count: int, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._workers = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)]
        for worker in self._workers:
            worker.start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        """Queues the call."""
        if not self._workers:
            raise RuntimeError("The executor has been shut down.")
        result: Future[Any] = Future()
        self._calls.put((result, partial(function, *arguments, **keywords)))
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the threads once they have made the calls that are queued."""
        workers, self._workers = self._workers, []
        for _ in workers:
            self._calls.put(None)
        for worker in workers if wait else ():
            worker.join()

    def _work(self) -> None:
        while queued := self._calls.get():
            _call(*queued)
            del queued  # An idle thread must not keep the last call's arguments alive.


class ThreadForEachCall(Executor):
    """Runs each call on a daemon thread that ends with it, so that a call which hangs holds up no other."""

    def __init__(self, name: str) -> None:
        self._name = name

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        """Starts the call."""
        result: Future[Any] = Future()
        call = partial(function, *arguments, **keywords)
        threading.Thread(target=_call, args=(result, call), name=self._name, daemon=True).start()
        return result


def _call(result: Future[Any], function: Callable[[], Any]) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)
