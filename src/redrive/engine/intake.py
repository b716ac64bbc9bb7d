"""Fetches while there is room, and lets each message into its lane once it is due."""

import asyncio
from collections.abc import Callable, Sequence

from redrive.brokers.port import Feed
from redrive.brokers.records import Delivery
from redrive.clock import Clock
from redrive.engine.lanes import Lanes
from redrive.engine.lookahead import LookAhead
from redrive.engine.timers import Timers

# Fetching rests while this many messages could start: a longer queue would only cost memory.
_ENOUGH_READY = 512


class Intake:
    def __init__(self, lanes: Lanes, look_ahead: LookAhead, slots: int, clock: Clock, wake: Callable[[], None]) -> None:
        self.not_due = Timers(clock.now, self._enter_lanes)
        self._lanes = lanes
        self._look_ahead = look_ahead
        self._enough_ready = max(_ENOUGH_READY, 2 * slots)
        self._wall = clock.wall
        self._wake = wake
        self._hungry = asyncio.Event()

    async def fetch_forever(self, feed: Feed, on_paused_shards: Callable[[], None]) -> None:
        while True:
            while not self._wants_more():
                self._hungry.clear()
                await self._hungry.wait()
            self._admit(await feed.fetch(*self._look_ahead.next_batch()), feed)
            if self._look_ahead.paused:
                on_paused_shards()
            await asyncio.sleep(0)

    def room_made(self) -> None:
        if self._wants_more():
            self._hungry.set()

    def _wants_more(self) -> bool:
        return len(self._lanes.ready) < self._enough_ready and not self._look_ahead.full

    def _admit(self, batch: Sequence[Delivery], feed: Feed) -> None:
        now = self._wall()
        due = [delivery for delivery in batch if delivery.due <= now and delivery.shard.owned]
        early = [] if len(due) == len(batch) else [found for found in batch if found.due > now and found.shard.owned]
        for delivery in early:
            self.not_due.add(delivery, delivery.due - now)
        self._look_ahead.hold(due + early, dict.fromkeys(delivery.shard for delivery in early), feed)
        self._enter_lanes(due)

    def _enter_lanes(self, deliveries: list[Delivery]) -> None:
        self._lanes.admit(deliveries)
        self._wake()
