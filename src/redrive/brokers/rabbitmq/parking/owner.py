"""Ties a source to its parking lot: only the process that owns the lot consumes the source."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from redrive.brokers.port import Listener, Receiver
from redrive.brokers.rabbitmq.parking.lot import QueueLot
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.records import Batch, Delivery, Shard
from redrive.brokers.shared.tasks import cancel_and_wait
from redrive.errors import BrokerUnreachable

# The longest that start-up waits for the lot. A process that owns it a little later starts to consume then.
_START_TIMEOUT = 10.0
_ANNOUNCE_TIMEOUT = 3.0
# An active consumer has had its first marker this long after RabbitMQ stored it.
_ACTIVE_WITHIN = 0.3


class LotOwningReceiver(Receiver):
    """Stands by until it owns the lot. It then calls `consume`, and passes every call to the receiver that gives."""

    def __init__(
        self, source: str, lot: QueueLot, listener: Listener, consume: Callable[[], Awaitable[Receiver]]
    ) -> None:
        self._source = source
        self._lot = lot
        self._listener = listener
        self._receiver: Receiver | None = None
        self._taking_over = asyncio.create_task(self._take_over(consume))

    async def start(self) -> None:
        """Returns once it consumes, or has found that another process owns the lot. Raises `Closed` if refused."""
        log = self._lot.log
        try:
            await self._wait(_ANNOUNCE_TIMEOUT, log.announced, log.active)
            await self._wait(_ACTIVE_WITHIN, log.active)
            if log.active.is_set():
                await self._wait(_START_TIMEOUT)
            if self._taking_over.done():
                self._taking_over.result()
        except BaseException:
            await self.close(clean=True)
            raise
        self._taking_over.add_done_callback(self._report_failure)
        self._lot.running.add_done_callback(self._report_failure)

    async def fetch(self, count: int, size: int) -> Batch:
        """Fetches from the consuming receiver. While this one stands by, the batch is empty."""
        return await self._receiver.fetch(count, size) if self._receiver else Batch()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        """Passes the settlements to the consuming receiver."""
        if self._receiver:
            self._receiver.settle(deliveries)

    def annotate(self, delivery: Delivery) -> None:
        """Passes the changed delivery to the consuming receiver."""
        if self._receiver:
            self._receiver.annotate(delivery)

    async def flush(self) -> None:
        """Flushes the consuming receiver. While this one stands by, there is nothing to flush."""
        if self._receiver:
            await self._receiver.flush()

    def pause(self, shard: Shard, paused: bool) -> None:
        """Pauses or resumes the shard in the consuming receiver."""
        if self._receiver:
            self._receiver.pause(shard, paused)

    async def close(self, *, clean: bool) -> None:
        """Stops standing by or consuming, and only then gives the lot up."""
        await cancel_and_wait(self._taking_over)
        try:
            if self._receiver:
                await self._receiver.close(clean=clean)
        finally:
            await self._lot.close()

    async def _take_over(self, consume: Callable[[], Awaitable[Receiver]]) -> None:
        await self._lot.load()
        self._receiver = await consume()
        self._listener.arrived()

    async def _wait(self, seconds: float, *events: asyncio.Event) -> None:
        """Waits until one of the events is set, the take-over has ended, or the time is up."""
        waits = [asyncio.create_task(event.wait()) for event in events]
        try:
            await asyncio.wait([*waits, self._taking_over], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    def _report_failure(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Closed):
            error = BrokerUnreachable(f"Not consuming {self._source}: {error}.")
        if isinstance(error, Exception):
            self._listener.ended(error)
