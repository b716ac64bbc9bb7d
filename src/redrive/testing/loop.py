"""An event loop whose clock jumps to the next timer whenever nothing else can run."""

import asyncio
import math
import selectors
import socket
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, NoReturn, TypeVar

from redrive.testing.network import LOCAL_HOSTS, RealServer, is_served, peer_of

_T = TypeVar("_T")
# Code that only ever yields would hold the clock for ever, so after this many turns each takes a little time.
_FREE_TURNS = 10_000
_TURN = 0.001


class Process:
    """The tasks and callbacks that descend from one context. While it is frozen, none of them runs."""

    def __init__(self, loop: "VirtualLoop") -> None:
        self.loop = loop
        self.frozen = False
        # The number of its jobs on executor threads, less the number of its threads that are waiting for the loop.
        self.thread_balance = 0
        self.deferred: list[Callable[[], object]] = []

    def start(self, coroutine: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Runs a coroutine as a task of this process."""
        context = copy_context()
        context.run(current_process.set, self)
        return self.loop.create_task(coroutine, context=context)

    def thaw(self) -> None:
        """Unfreezes the process, and schedules the callbacks that were held back."""
        self.frozen = False
        while self.deferred:
            self.deferred.pop(0)()


current_process: ContextVar[Process | None] = ContextVar("redrive_process", default=None)


def block_on(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Lets a plain handler wait in virtual time, as in `block_on(asyncio.sleep(600))`."""
    if (process := current_process.get()) is None:
        coroutine.close()
        raise RuntimeError("block_on() works only in a plain handler that a Kit is running.")
    return asyncio.run_coroutine_threadsafe(coroutine, process.loop).result()


@contextmanager
def _callers_loop_set_aside() -> Iterator[None]:
    """Lets another loop run on this thread, while an async test's own loop waits for the call to return.

    A second thread would need none of this, but what the test made on its thread could then not be used by handlers.
    """
    if (loop := asyncio._get_running_loop()) is None:
        yield
        return
    if isinstance(loop, VirtualLoop):
        raise RuntimeError("Code that a Kit is running cannot run a kit. To let time pass, await asyncio.sleep().")
    if task := asyncio.current_task():
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)


class _Selector(selectors.DefaultSelector):
    """A selector that moves the virtual clock where the loop would have slept."""

    def __init__(self, wait: Callable[[float | None], None]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not (events := super().select(0)):
            self._wait(timeout)
        return events

    def block(self, timeout: float) -> bool:
        return bool(super().select(timeout))


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop with a virtual clock.

    The clock stands still while `busy_threads()` is positive, for up to `thread_timeout` real seconds. Nothing
    tells when a real server will answer, so the loop refuses to connect to one.
    """

    # A codec may block this loop while a schema registry answers.
    has_virtual_time = True

    def __init__(self, busy_threads: Callable[[], int], thread_timeout: float) -> None:
        # The first attempt to reach a real server. The app may have caught the error, so the kit looks here.
        self.refusal: RealServer | None = None
        # The real seconds spent waiting for threads that turned out to be hung.
        self.waited_in_vain = 0.0
        self._virtual_time = 0.0
        self._busy_threads = busy_threads
        self._thread_timeout = thread_timeout
        self._hung_threads = 0
        self._turns = 0
        self._called_by_thread = False
        self._until: tuple[Callable[[], object], float] = (bool, math.inf)
        self._waiter = _Selector(self._wait)
        super().__init__(self._waiter)

    def time(self) -> float:
        """Returns the virtual time."""
        return self._virtual_time

    def run_until(self, done: Callable[[], object], deadline: float) -> None:
        """Runs until `done()` is true or the clock reaches `deadline`.

        `done` is asked whenever all that can happen at the present time has happened.
        """
        self._until = done, deadline
        with _callers_loop_set_aside():
            self.run_forever()

    def _wait(self, timeout: float | None) -> None:
        done, deadline = self._until
        if timeout == 0:
            self._turns += 1
            if self._turns < _FREE_TURNS:
                return
            timeout = _TURN
        elif self._wait_for_threads():
            return
        else:
            self._turns = 0
        if done() or self._virtual_time >= deadline:
            self.stop()
            return
        later = math.inf if timeout is None else self._virtual_time + timeout
        # Rounding must not leave the clock a hair short of a timer.
        self._virtual_time = min(later + 2 * math.ulp(later), deadline)

    def _wait_for_threads(self) -> bool:
        busy = max(self._busy_threads(), 0)
        if busy > self._hung_threads:
            if self._waiter.block(self._thread_timeout):
                return True
            self.waited_in_vain += self._thread_timeout
        self._hung_threads = busy
        return False

    # Every async client reaches a server through one of these.

    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        """Resolves the names of this machine, at once. Any other name is a real server's."""
        if (host.decode() if isinstance(host, bytes) else host) not in LOCAL_HOSTS:
            self._refuse((host, port))
        return socket.getaddrinfo(host, port, **options)

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        """Connects to a stand-in that this loop serves."""
        self._require_served(address)
        await super().sock_connect(sock, address)

    def add_reader(self, fd: Any, callback: Callable[..., object], *args: Any) -> None:  # type: ignore[override]
        """Watches a file descriptor. Clients that wrap a C library, such as psycopg, connect for themselves."""
        if peer := peer_of(fd if isinstance(fd, int) else fd.fileno()):
            self._require_served(peer)
        super().add_reader(fd, callback, *args)

    def _require_served(self, address: Any) -> None:
        if not is_served(address, self._waiter.get_map()):  # type: ignore[arg-type]
            self._refuse(address)

    def _refuse(self, address: Any) -> NoReturn:
        error = RealServer(address)
        self.refusal = self.refusal or error
        raise error

    # Every callback passes through `_unless_frozen`.

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        """Schedules a callback, which waits while its process is frozen."""
        return super().call_soon(self._unless_frozen, callback, args, context, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        """Schedules a timer, which waits while its process is frozen."""
        return super().call_at(when, self._unless_frozen, callback, args, context, context=context)

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        """Schedules a callback from a thread, which waits while its process is frozen."""
        return super().call_soon_threadsafe(
            self._unless_frozen, self._for_thread, (callback, args), context, context=context
        )

    def _unless_frozen(self, callback: Callable[..., object], args: tuple[Any, ...], context: Context | None) -> None:
        process = current_process.get()
        if process and process.frozen:
            again = context or copy_context()
            process.deferred.append(lambda: self.call_soon(callback, *args, context=again))
        else:
            callback(*args)

    # Which threads are working, and which only wait for the loop.

    def _for_thread(self, callback: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._called_by_thread = True
        try:
            callback(*args)
        finally:
            self._called_by_thread = False

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        """Creates a task. A thread that asked for it counts as waiting for the loop until the task ends."""
        task = super().create_task(coro, **options)
        if self._called_by_thread:
            _count_while_pending(task, -1)
        return task

    def run_in_executor(self, executor: Any, func: Callable[..., _T], *args: Any) -> asyncio.Future[_T]:  # type: ignore[override]
        """Runs a function on a thread, which counts as busy until it returns."""
        future = super().run_in_executor(executor, func, *args)
        _count_while_pending(future, 1)
        return future


def _count_while_pending(future: asyncio.Future[Any], change: int) -> None:
    if process := current_process.get():

        def undo(_: object) -> None:
            process.thread_balance -= change

        process.thread_balance += change
        future.add_done_callback(undo)
