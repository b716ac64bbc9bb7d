"""Tells the `on_dead_letter` hooks, and Sentry, of each dead letter once it is stored."""

import asyncio
import contextvars
import inspect
from collections import deque

from msgspec.structs import replace

from redrive.binding import message_reader
from redrive.brokers.records import Delivery
from redrive.consumer import Consumer, DeadLetterHook
from redrive.engine.causes import message_of, type_name
from redrive.engine.context import EngineContext
from redrive.executor import ThreadForEachCall
from redrive.injection.signatures import is_async, name_of_handler
from redrive.message import Message
from redrive.telemetry.sentry import sentry_if_wanted
from redrive.values import spell_error


class DeadLetterHooks:
    """The hooks of one consumer. Each has its own queue, so a slow one delays neither the consumer nor the others."""

    def __init__(self, consumer: Consumer, context: EngineContext) -> None:
        sentry = sentry_if_wanted(consumer.name, consumer.redact)
        hooks = [*consumer.on_dead_letter, *([sentry] if sentry else [])]
        self._queues = [_HookQueue(hook, consumer, context) for hook in hooks]
        self._read_message = message_reader(consumer.subscription.name)

    def report(self, delivery: Delivery, error: BaseException) -> None:
        """Queues a call of each hook."""
        for queue in self._queues:
            # The last try has been counted, and the hook is told of that try and not of the next.
            message = replace(self._read_message(delivery), attempt=max(delivery.tries.failed, 1))
            queue.add(error, message, delivery)

    async def finish(self, limit: float) -> None:
        """Waits until the queued calls have been made, or for `limit` seconds."""
        if running := [queue.task for queue in self._queues if queue.task]:
            await asyncio.wait(running, timeout=limit)

    def close(self) -> None:
        """Gives up the calls that have not been made."""
        for queue in self._queues:
            queue.close()


class _HookQueue:
    """The calls of one hook, made one at a time. It holds no more than the consumer's look-ahead may."""

    def __init__(self, hook: DeadLetterHook, consumer: Consumer, context: EngineContext) -> None:
        self.task: asyncio.Task[None] | None = None
        self._hook = hook
        self._title = f"{consumer.name}: the dead-letter hook {name_of_handler(hook)}"
        self._subscription = consumer.subscription
        self._redact = consumer.redact
        self._context = context
        self._waiting: deque[tuple[BaseException, Message, str, int]] = deque()
        self._bytes = 0
        self._missed = 0

    def add(self, error: BaseException, message: Message, delivery: Delivery) -> None:
        if len(self._waiting) >= self._subscription.max_messages or self._bytes >= self._subscription.max_bytes:
            if not self._missed:
                self._warn("has fallen too far behind, and will miss some dead letters. They are all stored.")
            self._missed += 1
            return
        self._waiting.append((error, message, repr(delivery), delivery.size))
        self._bytes += delivery.size
        self.task = self.task or self._context.spawn(self._call_all())

    def close(self) -> None:
        if task := self.task:
            self.task = None
            task.cancel()
            self._missed += len(self._waiting)
            self._report_missed()

    async def _call_all(self) -> None:
        while self._waiting:
            error, message, place, size = self._waiting[0]
            try:
                async with asyncio.timeout(self._subscription.timeout):
                    await self._call(error, message)
            except (Exception, SystemExit, asyncio.CancelledError) as failure:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                cause = spell_error(type_name(failure), message_of(failure, self._redact))
                self._warn(f"failed for {place}, whose dead letter is stored all the same: {cause}")
            self._waiting.popleft()
            self._bytes -= size
        self.task = None
        self._report_missed()

    async def _call(self, error: BaseException, message: Message) -> None:
        if is_async(self._hook):
            returned = self._hook(error, message)
        else:
            # It goes through the loop, so that the test kit's clock waits for the thread.
            run, loop = contextvars.copy_context().run, asyncio.get_running_loop()
            returned = await loop.run_in_executor(ThreadForEachCall("redrive hook"), run, self._hook, error, message)
        if inspect.isawaitable(returned):
            await returned

    def _report_missed(self) -> None:
        if missed := self._missed:
            self._missed = 0
            self._warn(f"missed {missed:,} of the dead letters. See `redrive dlq list` for them all.")

    def _warn(self, text: str) -> None:
        self._context.health.note(f"{self._title} {text}", warning=True)
