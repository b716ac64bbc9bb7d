"""Sends a failed message's copy to its next destination, again and again until it is confirmed."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from redrive.brokers.records import Delivery, Failure, Route
from redrive.brokers.shared.feed import Feed
from redrive.brokers.subscription import name_of
from redrive.consumer import Consumer
from redrive.engine.causes import message_of, type_name
from redrive.engine.context import EngineContext
from redrive.engine.tracing import Tracing
from redrive.policy.backoff import Backoff

# For each route. A slot is kept through the backoff, which bounds the rate of tries at a broken destination.
_IN_FLIGHT = 512
_BACKOFF = Backoff(0.5, max=5)


class HandOffs:
    """The copies that are on their way. While a destination refuses one, the log and `status` name the cause."""

    def __init__(self, consumer: Consumer, context: EngineContext, feed: Feed, tracing: Tracing | None) -> None:
        self._consumer = consumer
        self._context = context
        self._feed = feed
        self._tracing = tracing
        self._tasks: dict[Delivery, asyncio.Task[None]] = {}
        # Those that are between tries, so that cancelling them cannot leave a copy behind.
        self._backing_off: set[Delivery] = set()
        self._slots: defaultdict[Route, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_IN_FLIGHT))
        self._refused: defaultdict[Route, set[Delivery]] = defaultdict(set)

    def start(
        self,
        delivery: Delivery,
        route: Route,
        failure: Failure,
        then: Callable[[], Awaitable[None]] | None,
        on_end: Callable[[bool], None],
    ) -> None:
        """Sends the copy and then awaits `then`. `on_end` learns whether both were done before the shard went."""

        def ended(task: asyncio.Task[None]) -> None:
            del self._tasks[delivery]
            self._backing_off.discard(delivery)
            self._refused[route].discard(delivery)
            if not self._refused[route]:
                self._context.health.clear(self._subject(route))
            confirmed = not task.cancelled() and task.exception() is None
            if not confirmed and delivery.shard.owned:
                if not task.cancelled() and isinstance(bug := task.exception(), Exception):
                    self._context.fail(bug)
                # Otherwise a closing event loop cancelled it. The key's next message must not start.
                self._context.on_exit()
            on_end(confirmed)

        self._tasks[delivery] = asyncio.create_task(self._forward_then(delivery, route, failure, then))
        self._tasks[delivery].add_done_callback(ended)

    def cancel(self, is_chosen: Callable[[Delivery], bool], *, in_flight_too: bool) -> bool:
        """Cancels the copies of the chosen messages, and returns whether any has yet to end."""
        chosen = list(filter(is_chosen, self._tasks))
        for delivery in chosen:
            if in_flight_too or delivery in self._backing_off:
                self._tasks[delivery].cancel()
        return bool(chosen)

    async def _forward_then(
        self, delivery: Delivery, route: Route, failure: Failure, then: Callable[[], Awaitable[None]] | None
    ) -> None:
        await self._forward(delivery, route, failure)
        if then:
            await then()

    async def _forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        with self._tracing.forwarding(delivery, route, failure) if self._tracing else nullcontext():
            async with self._slots[route]:
                for number in itertools.count(1):
                    try:
                        await self._feed.forward(delivery, route, failure)
                        return
                    except Exception as error:
                        self._report(delivery, route, error)
                    self._backing_off.add(delivery)
                    await asyncio.sleep(_BACKOFF.jittered(number, self._context.clock.chance()))
                    self._backing_off.discard(delivery)

    def _report(self, delivery: Delivery, route: Route, error: Exception) -> None:
        self._refused[route].add(delivery)
        cause = f"{type_name(error)}: {message_of(error, self._consumer.redact)}"
        text = f"{delivery} is held, because its copy cannot be put in {self._destination(route)}: {cause}"
        self._context.health.report(self._subject(route), text, "notice")

    def _subject(self, route: Route) -> str:
        return f"The failure to write to {self._destination(route)}"

    def _destination(self, route: Route) -> str:
        return name_of(self._consumer.subscription.destination(route))
