"""Makes one try: calls the handler, waits for what it published, and says how that ended."""

import asyncio
import inspect

from redrive.brokers.records import Delivery
from redrive.consumer import Consumer
from redrive.engine.running.threads import Threads
from redrive.engine.running.workers import Worker
from redrive.errors import TimedOut
from redrive.values import spell_duration


class Drained(Exception):
    """A shutdown or rebalance cancelled the try, which therefore does not count."""


class Invoker:
    def __init__(self, consumer: Consumer) -> None:
        self._timeout = consumer.subscription.timeout or 0.0
        self._threads = Threads(consumer.binding.call, consumer.name)

    async def on_thread(self, worker: Worker, delivery: Delivery) -> None:
        worker.on_thread = True
        try:
            returned, error = await self._threads.submit(delivery)
        finally:
            worker.on_thread = False
        if error:
            raise error
        # A plain decorator around an `async def` returns the coroutine, whose work is still to do.
        if inspect.iscoroutine(returned) and worker.interrupted:
            returned.close()
        elif inspect.isawaitable(returned):
            await returned

    def interruption(self, worker: Worker, error: BaseException | None) -> Exception:
        """How an interrupted try ended, whatever the handler made of its cancellation."""
        why, worker.interrupted = worker.interrupted, None
        worker.task.uncancel()
        if why == "drain":
            return Drained()
        late = TimedOut(f"The handler did not finish within {spell_duration(self._timeout)}")
        return late.with_traceback(error.__traceback__ if error else None)

    def close(self) -> None:
        self._threads.close()


async def confirm_publishes(worker: Worker) -> None:
    """Raises if a publish failed that the handler did not itself wait for."""
    while worker.publishes:
        confirmation = worker.publishes.pop()
        await (confirmation if confirmation.done() else asyncio.shield(confirmation))
