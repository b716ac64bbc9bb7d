"""Passes each settlement, and each change of a message's tries, to where that message is stored."""

import asyncio
from collections.abc import Mapping
from operator import attrgetter

from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.feed import Feed
from redrive.brokers.shared.parking.budget import Budget
from redrive.brokers.shared.parking.lot import Lot
from redrive.engine.parking.releases import Releases

_parked_in = attrgetter("parked_in")


class Settlements:
    """The engine's way to settle a message. One that came back from parking goes to its lot, and any other to the feed.

    `lots` is the live table of open lots, each with its task.
    """

    def __init__(
        self, feed: Feed, lots: Mapping[Shard, tuple[Lot, asyncio.Task[None]]], budget: Budget, releases: Releases
    ) -> None:
        self._feed = feed
        self._lots = lots
        self._budget = budget
        self._releases = releases
        # Replayed letters that have finished, and are about to be settled.
        self._finished_letters: set[Delivery] = set()

    def release_before_settling(self, letter: Delivery) -> None:
        """Makes the coming settlement of a replayed letter wait until its key's release is stored."""
        self._finished_letters.add(letter)

    def settle(self, deliveries: list[Delivery]) -> None:
        """As `Feed.settle`."""
        if letters := self._finished_letters:
            self._releases.write([delivery for delivery in deliveries if delivery in letters])
            deliveries, self._finished_letters = [each for each in deliveries if each not in letters], set()
        if self._budget.in_use and any(map(_parked_in, deliveries)):
            for delivery in filter(_parked_in, deliveries):
                if found := self._lots.get(delivery.shard):
                    found[0].settle(delivery.parked_in)
            deliveries = [delivery for delivery in deliveries if not delivery.parked_in]
        self._feed.settle(deliveries)

    def annotate(self, delivery: Delivery) -> None:
        """As `Feed.annotate`."""
        if not (lane := delivery.parked_in):
            self._feed.annotate(delivery)
        elif found := self._lots.get(delivery.shard):
            lane.tries, lane.suspect = delivery.tries, delivery.suspect
            found[0].touch(lane, urgent=False)

    async def flush(self) -> None:
        """As `Feed.flush`."""
        await self._releases.flush()
        for lot, _ in list(self._lots.values()):
            await lot.flush()
        await self._feed.flush()
