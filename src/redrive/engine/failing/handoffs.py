"""Moves a failed message to its next destination. A hand-off is retried until it is confirmed."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable

from redrive.brokers.records import Delivery, Failure, Route
from redrive.brokers.subscription import name_of
from redrive.brokers.wide_port import Feed
from redrive.consumer import Consumer
from redrive.engine.failing.causes import message_of, type_name
from redrive.engine.surroundings import Surroundings
from redrive.policy.backoff import Backoff

# For each route. A slot is kept through the backoff, which bounds the rate of tries at a broken destination.
_IN_FLIGHT = 512
_BACKOFF = Backoff(0.5, max=5)


class HandOffs:
    def __init__(self, consumer: Consumer, feed: Feed, surroundings: Surroundings) -> None:
        self.tasks: dict[Delivery, asyncio.Task[None]] = {}
        # Those that are between tries, so that cancelling them cannot leave a copy behind.
        self.backing_off: set[Delivery] = set()
        self._consumer = consumer
        self._feed = feed
        self._surroundings = surroundings
        self._slots: defaultdict[Route, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_IN_FLIGHT))
        self._refused: defaultdict[Route, set[Delivery]] = defaultdict(set)

    def start(self, delivery: Delivery, route: Route, failure: Failure, on_end: Callable[[bool], None]) -> None:
        """`on_end` learns whether the copy was confirmed, which it is unless the shard was taken away."""

        def ended(task: asyncio.Task[None]) -> None:
            del self.tasks[delivery]
            self.backing_off.discard(delivery)
            self._refused[route].discard(delivery)
            if not self._refused[route]:
                self._surroundings.health.clear(self._subject(route))
            on_end(not task.cancelled() and task.exception() is None)

        self.tasks[delivery] = asyncio.create_task(self._forward(delivery, route, failure))
        self.tasks[delivery].add_done_callback(ended)

    async def _forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        async with self._slots[route]:
            for number in itertools.count(1):
                try:
                    await self._feed.forward(delivery, route, failure)
                    return
                except Exception as error:
                    self._refused[route].add(delivery)
                    cause = f"{type_name(error)}: {message_of(error, self._consumer.redact)}"
                destination = name_of(self._consumer.subscription.destination(route))
                text = f"{delivery} is held, because its copy cannot be put in {destination}: {cause}"
                self._surroundings.health.report(self._subject(route), text)
                self.backing_off.add(delivery)
                await asyncio.sleep(_BACKOFF.jittered(number, self._surroundings.clock.chance()))
                self.backing_off.discard(delivery)

    def _subject(self, route: Route) -> str:
        return f"The failure to write to {name_of(self._consumer.subscription.destination(route))}"
