"""Runs a message that may be killing the process alone, so that a crash can be charged to it and to no other."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from msgspec.structs import replace

from redrive.brokers.records import Delivery
from redrive.brokers.wide_port import Feed
from redrive.engine.running.workers import Workers
from redrive.engine.timers import poll_interval

MAX_CRASHES = 3
# How long everything waits for a killer's dead letter, whose destination may be refusing it.
_TIME_TO_SET_ASIDE = 5.0


class Quarantine:
    """One for all the consumers of an app. While `busy`, none of them starts a message."""

    def __init__(self) -> None:
        self.busy = False
        self.pools: list[Workers] = []
        self._charged: dict[Delivery, Feed] = {}
        self._explained = False

    @asynccontextmanager
    async def alone(self, delivery: Delivery, feed: Feed) -> AsyncIterator[None]:
        """Charges the crash beforehand, durably, since a dead process can record nothing."""
        with self._holding_all():
            loop = asyncio.get_running_loop()
            began = loop.time()
            while delivery.shard.owned and any(pool.running() for pool in self.pools):
                await asyncio.sleep(poll_interval(loop.time() - began))
            if delivery.shard.owned:
                self.charge(delivery, feed)
                await feed.flush()
            yield
            # Nothing else may run, and perhaps crash, while the charge still stands.
            self.withdraw(delivery)
            await feed.flush()

    async def close_case(self, killer: Delivery, feed: Feed, unsettled: Callable[[], bool]) -> None:
        """Waits until the killer is durably gone, since a second killer would otherwise have it dead-lettered twice."""
        with self._holding_all():
            loop = asyncio.get_running_loop()
            began = loop.time()
            while unsettled() and loop.time() - began < _TIME_TO_SET_ASIDE:
                await asyncio.sleep(poll_interval(loop.time() - began))
            if not unsettled():
                await feed.flush()
                self._explained |= killer.shard.owned

    def pardons(self, delivery: Delivery) -> bool:
        """A killer explains the crashes that its neighbours were suspected of. Another crash brings suspicion back."""
        return self._explained and not delivery.tries.crashes

    @contextmanager
    def _holding_all(self) -> Iterator[None]:
        self.busy = True
        try:
            yield
        finally:
            self.busy = False
            for pool in self.pools:
                pool.wake()

    def charge(self, delivery: Delivery, feed: Feed) -> None:
        if delivery not in self._charged:
            self._charged[delivery] = feed
            delivery.suspect = True
            _add_crashes(delivery, 1, feed)

    def acquit(self, delivery: Delivery) -> None:
        """Its try ended and the process lives."""
        if delivery in self._charged:
            delivery.suspect = False
            self.withdraw(delivery)

    def withdraw(self, delivery: Delivery) -> None:
        """Takes back the charge. A try that was cancelled, or never began, leaves the message a suspect."""
        if feed := self._charged.pop(delivery, None):
            _add_crashes(delivery, -1, feed)

    def withdraw_unstarted(self) -> None:
        """Takes back the charge of a message that is handed over before it could run."""
        running = [worker.delivery for pool in self.pools for worker in pool.running()]
        for delivery in [found for found in self._charged if not found.shard.owned and found not in running]:
            self.withdraw(delivery)


def _add_crashes(delivery: Delivery, count: int, feed: Feed) -> None:
    delivery.tries = replace(delivery.tries, crashes=delivery.tries.crashes + count)
    feed.remember(delivery)
