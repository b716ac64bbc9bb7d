"""Fetches while there is room, and lets each message into its lane once it is due."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence

from redrive.brokers.records import Delivery
from redrive.brokers.wide_port import Feed
from redrive.consumer import Consumer, NoLaneYet
from redrive.engine.failing.causes import message_of
from redrive.engine.surroundings import Surroundings
from redrive.engine.timers import Timers
from redrive.engine.waiting.lanes import Lanes, drop_disowned
from redrive.engine.waiting.lookahead import LookAhead

# Fetching rests while this many messages could start: a longer queue would only cost memory, and keep keys waiting.
_ENOUGH_READY = 512
_DECODE_AGAIN_AFTER = 0.25


class Intake:
    def __init__(
        self,
        consumer: Consumer,
        lanes: Lanes,
        look_ahead: LookAhead,
        surroundings: Surroundings,
        wake: Callable[[], None],
    ) -> None:
        self._not_due = Timers(surroundings.clock.now, self._enter_lanes)
        # The first of these has no lane yet. It may turn out to be in any, so all that came after it waits too.
        self._unsorted: deque[Delivery] = deque()
        self._sorting_timer: asyncio.TimerHandle | None = None
        # A suspect that comes before all of those. Decoding it may be what kills, so a worker finds its lane, alone.
        self.on_trial: Delivery | None = None
        self._decodes = callable(consumer.order)
        self._quarantine = surroundings.quarantine
        self._subject = f"The wait for the codec of {consumer.name}"
        self._redact = consumer.redact
        self._health = surroundings.health
        self._lanes = lanes
        self._look_ahead = look_ahead
        self._wall = surroundings.clock.wall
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

    def drop_disowned(self) -> list[Delivery]:
        """Removes what has yet to enter a lane, of shards that we no longer own."""
        if self.on_trial and not self.on_trial.shard.owned:  # It is ready, or with a worker, and is dropped there.
            self.on_trial = None
            self._sort_later()
        return self._not_due.remove(lambda delivery: not delivery.shard.owned) + drop_disowned(self._unsorted)

    def sort(self, deliveries: list[Delivery]) -> None:
        """Lets them into their lanes, ahead of all that is unsorted."""
        try:
            self._lanes.admit(deliveries)
        except NoLaneYet as held:
            self._unsorted.extendleft(reversed(deliveries[deliveries.index(held.delivery) :]))
            self._sort_later()
            cause = message_of(held.__cause__ or held, self._redact)
            text = f"{held.delivery} and all after it wait, because order= needs a body that cannot be decoded yet"
            self._health.report(self._subject, f"{text}: {cause}")

    def trial_ended(self) -> None:
        self.on_trial = None
        if not self._sorting_timer:
            self._sort_again()

    def _wants_more(self) -> bool:
        return len(self._lanes.ready) < _ENOUGH_READY and not self._look_ahead.full and not self._unsorted

    def _admit(self, batch: Sequence[Delivery], feed: Feed) -> None:
        now = self._wall()
        due = [delivery for delivery in batch if delivery.due <= now and delivery.shard.owned]
        early = [] if len(due) == len(batch) else [found for found in batch if found.due > now and found.shard.owned]
        for delivery in early:
            self._not_due.add(delivery, delivery.due - now)
        self._look_ahead.hold(due + early, dict.fromkeys(delivery.shard for delivery in early), feed)
        self._enter_lanes(due)

    def _enter_lanes(self, deliveries: list[Delivery]) -> None:
        if self._sorting_timer or self.on_trial:
            self._unsorted.extend(deliveries)
            return
        if suspect := next(filter(self._needs_trial, deliveries), None) if self._decodes else None:
            place = deliveries.index(suspect)
            self._unsorted.extend(deliveries[place:])
            deliveries = deliveries[:place]
        self.sort(deliveries)
        if suspect and not self._sorting_timer:
            self.on_trial = self._unsorted.popleft()
            self._lanes.ready.append(suspect)
        self._wake()

    def _needs_trial(self, delivery: Delivery) -> bool:
        return delivery.suspect and not self._quarantine.pardons(delivery)

    def _sort_later(self) -> None:
        if not self._sorting_timer:
            self._sorting_timer = asyncio.get_running_loop().call_later(_DECODE_AGAIN_AFTER, self._sort_again)

    def _sort_again(self) -> None:
        deliveries, self._unsorted, self._sorting_timer = list(self._unsorted), deque(), None
        self._enter_lanes(deliveries)
        if not (self._unsorted or self.on_trial):
            self._health.clear(self._subject)
        self.room_made()
