"""`Publisher`, for programs that publish and have no app running: web servers, scripts and scheduled jobs."""

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from redrive.brokers.choose import broker_kind, broker_url, build_broker
from redrive.brokers.records import Record
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Address
from redrive.current import current_try, running_loop
from redrive.publisher_thread import Confirmation, PublisherThread
from redrive.publishing import Publishes, Sends, send_traced, tied_to
from redrive.runtime import Topology, may_declare
from redrive.telemetry.health import Health
from redrive.telemetry.tracing import spans_if_wanted

if TYPE_CHECKING:
    from redrive.telemetry.spans import Spans

# It guards `_threads`, and keeps a message from being given to a thread that is stopping. A fork waits for it.
_lock = threading.RLock()
_threads: set[PublisherThread] = set()


class Publisher(Publishes):
    """Publishes with no app and no consumers. Make one for the process, and share it among threads and event loops.

    It connects on first use, to `broker` or else to REDRIVE_BROKER, and each forked child connects for itself.
    `options` are the client's own. With `topology="check"` it creates no topic.
    """

    # While a test kit is open, it takes the messages of every publisher.
    _captured_by: ClassVar[Sends | None] = None

    def __init__(
        self, broker: str | None = None, *, options: Mapping[str, Any] | None = None, topology: Topology = "apply"
    ) -> None:
        url = broker_url(broker) if broker else None
        self._link = _Link(url, dict(options or {}), declare=may_declare(topology))
        weakref.finalize(self, self._link.stop_soon).atexit = False

    def close_sync(self) -> None:
        """Waits a bounded time for outstanding messages, and disconnects. A later publish connects again."""
        if thread := self._link.stop():
            thread.join()

    async def close(self) -> None:
        """Does what `close_sync` does, without blocking the event loop."""
        if thread := self._link.stop():
            await asyncio.to_thread(thread.join)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_sync()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _sender(self) -> Sends:
        return Publisher._captured_by or self._link


class _Link:
    """The way from any thread to a publisher's own thread, which it starts whenever this process has none."""

    def __init__(self, url: str | None, options: Mapping[str, Any], *, declare: bool) -> None:
        self._url = url
        self._options = options
        self._declare = declare
        self._thread: PublisherThread | None = None
        self._kind = ""
        self._spans: Spans | None = None

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        if (loop := running_loop()) is None:
            raise RuntimeError("publish() needs a running event loop. In plain code, use publish_sync().")
        confirmation: asyncio.Future[None] = loop.create_future()
        attempt = current_try.get()
        if attempt and attempt.task.get_loop() is not loop:
            raise RuntimeError("In a handler, publish() works only on the app's event loop. Use publish_sync() here.")
        self._send(destination, record, confirmation)
        # Outside a handler nobody else waits for it, so it needs no shield against the caller's cancellation.
        return tied_to(attempt, confirmation) if attempt else _wait_for(confirmation)

    def publish_sync(self, destination: Address, record: Record) -> None:
        if (attempt := current_try.get()) and attempt.task.get_loop() is running_loop():
            raise RuntimeError("publish_sync() would block the app's event loop. Use `await publisher.publish(...)`.")
        confirmation: Future[None] = Future()
        self._send(destination, record, confirmation)
        confirmation.result()

    def stop(self) -> PublisherThread | None:
        """Tells the thread to finish its messages and end. It returns the thread, if this process has one."""
        with _lock:
            thread, self._thread = self._thread, None
            if thread is None or thread.pid != os.getpid():
                return None
            thread.stop()
            return thread

    def stop_soon(self) -> None:
        """As `stop`, without the lock. The collector may call this on a thread that the lock's holder awaits."""
        if (thread := self._thread) and thread.pid == os.getpid():
            thread.stop()

    def _send(self, destination: Address, record: Record, confirmation: Confirmation) -> None:
        if spans := self._spans or self._find_spans():
            send_traced(spans, partial(self._queue, confirmation=confirmation), destination, record)
        else:
            self._queue(destination, record, confirmation)

    def _find_spans(self) -> "Spans | None":
        """Tracing may be set up after a module has made its publisher."""
        # Both calls import on first use. A child that was forked meanwhile would wait for that import for ever.
        with _lock:
            self._kind = self._kind or broker_kind(broker_url(self._url))
            self._spans = spans_if_wanted(self._kind)
            return self._spans

    def _queue(self, destination: Address, record: Record, confirmation: Confirmation) -> Confirmation:
        with _lock:
            # Some servers fork in C, where no hook of Python's runs, so the process's id is compared each time.
            if (thread := self._thread) is None or thread.stopping or thread.pid != os.getpid():
                build = partial(self._build, broker_url(self._url))
                thread = self._thread = PublisherThread(build)
                _threads.difference_update([each for each in _own_threads() if not each.is_alive()])
                _threads.add(thread)
                thread.start()
            thread.send(destination, record, confirmation)
        return confirmation

    def _build(self, url: str, health: Health) -> Broker:
        return build_broker(url, self._options, health, declare=self._declare, owns_loop=True)


async def _wait_for(confirmation: asyncio.Future[None]) -> None:
    await confirmation


def _own_threads() -> list[PublisherThread]:
    """Those of a parent stay in `_threads` for good, since collecting one would close the parent's connection."""
    return [thread for thread in _threads if thread.pid == os.getpid() and thread is not threading.current_thread()]


@atexit.register
def _close_all() -> None:
    with _lock:
        for thread in (threads := _own_threads()):
            thread.stop()
    for thread in threads:
        thread.join()


def _before_fork() -> None:
    """Disconnects. SQLite's locks, the Kafka client's threads and an import in progress do not survive a fork."""
    _lock.acquire()
    _close_all()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_after_fork_in_child
    )
