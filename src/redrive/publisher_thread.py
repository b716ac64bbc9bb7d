"""The thread on which a `Publisher` keeps its connection, so that it depends on no caller's event loop."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial

from redrive.brokers.records import Record
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Address
from redrive.errors import BrokerUnreachable, PublishTimedOut
from redrive.executor import DaemonExecutor
from redrive.telemetry.health import Health

# What a caller waits on: a future of its own event loop, or one that blocks its thread.
Confirmation = asyncio.Future[None] | Future[None]
_Outcomes = list[tuple[asyncio.Future[None], BaseException | None]]
_EXECUTOR_THREADS = 3


class PublisherThread(threading.Thread):
    """Connects when it has a message, and sends messages in the order in which it was given them.

    Only one thread at a time may call `send`, and nothing is sent after `stop`.
    """

    def __init__(self, build: Callable[[Health], Broker]) -> None:
        super().__init__(name="redrive-publisher", daemon=True)
        self.pid = os.getpid()
        self.stopping = False
        self._build = build
        self._loop = asyncio.new_event_loop()
        # Callbacks run in this, so that they keep no caller's context alive.
        self._context = Context()
        self._health = Health()
        self._broker: Broker | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()
        self._queue: deque[tuple[Address, Record, Confirmation]] = deque()
        self._is_woken = False
        self._given = self._answered = 0
        # Each caller's event loop is woken once for all of its confirmations that arrive together.
        self._outcomes: dict[asyncio.AbstractEventLoop, _Outcomes] = {}

    # What other threads call.

    def send(self, destination: Address, record: Record, confirmation: Confirmation) -> None:
        """Queues the record. `confirmation` ends when it is durable, or fails in bounded time."""
        self._given += 1
        self._queue.append((destination, record, confirmation))
        if not self._is_woken:
            self._is_woken = True
            self._loop.call_soon_threadsafe(self._send_queued, context=self._context)

    def stop(self) -> None:
        """Has the thread wait a bounded time for its messages, disconnect and end."""
        if not self.stopping:
            self.stopping = True
            with suppress(RuntimeError):  # The collector and an exit may both stop it at once.
                self._loop.call_soon_threadsafe(self._stopped.set, context=self._context)

    # What runs on this thread.

    def run(self) -> None:
        """Runs the event loop until `stop` is called."""
        executor = DaemonExecutor(_EXECUTOR_THREADS, self.name)
        self._loop.set_default_executor(executor)
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            executor.shutdown()
            self._loop.close()

    async def _serve(self) -> None:
        await self._stopped.wait()
        while self._connecting:
            await self._connecting
        if self._broker:
            await self._broker.close()
        self._health.close()
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        # Closing has ended every confirmation, and their callbacks run in the next turn of the loop.
        await asyncio.sleep(0)
        self._wake_callers()

    def _send_queued(self) -> None:
        self._is_woken = False
        if self._broker is None:
            if self._queue and not self._connecting:
                self._connecting = self._loop.create_task(self._connect())
            return
        queue, publish = self._queue, self._broker.publish
        # Later arrivals wait for the next turn, so that a busy caller cannot keep confirmations from being read.
        for _ in range(len(queue)):
            destination, record, confirmation = queue.popleft()
            try:
                sent = publish(destination, record)
            except Exception as error:
                self._answer(confirmation, error)
            else:
                sent.add_done_callback(partial(self._sent, confirmation), context=self._context)

    async def _connect(self) -> None:
        try:
            self._broker = await self._open()
        except Exception as error:
            for _ in range(len(self._queue)):
                unsent = PublishTimedOut(f"The message was not sent. {error}")
                self._answer(self._queue.popleft()[2], unsent if isinstance(error, BrokerUnreachable) else error)
        self._connecting = None
        self._send_queued()

    async def _open(self) -> Broker:
        broker = self._build(self._health)
        try:
            await broker.open()
        except BaseException:
            await broker.close()
            raise
        return broker

    def _sent(self, confirmation: Confirmation, sent: asyncio.Future[None]) -> None:
        self._answer(confirmation, sent.exception())

    def _answer(self, confirmation: Confirmation, error: BaseException | None) -> None:
        self._answered += 1
        if isinstance(confirmation, Future):
            _end(confirmation, error)
            return
        is_first = not self._outcomes
        self._outcomes.setdefault(confirmation.get_loop(), []).append((confirmation, error))
        if self._answered == self._given:
            self._wake_callers()
        elif is_first:
            self._loop.call_soon(self._wake_callers)

    def _wake_callers(self) -> None:
        while self._outcomes:
            loop, outcomes = self._outcomes.popitem()
            with suppress(RuntimeError):  # The caller's loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(_end_all, outcomes)


def _end_all(outcomes: _Outcomes) -> None:
    for confirmation, error in outcomes:
        _end(confirmation, error)


def _end(confirmation: Confirmation, error: BaseException | None) -> None:
    if confirmation.done():  # Its caller was cancelled.
        return
    if error:
        confirmation.set_exception(error)
    else:
        confirmation.set_result(None)
