"""Moves lanes that wait for long out of memory, when they would crowd the look-ahead or slow the broker."""

import asyncio

from redrive.brokers.records import Delivery
from redrive.consumer import Consumer
from redrive.engine import states
from redrive.engine.context import EngineContext
from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.scheduler import Scheduler

_INTERVAL = 0.1
# A shorter wait is over before parking could pay for itself.
_LONG_WAIT = 2.0
# RabbitMQ walks past every unacknowledged message for each later acknowledgement, and Kafka's commit must list them.
_CROWD = 500


class Overflow:
    """A check for lanes to move out of memory. It runs several times a second while any message is held."""

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        scheduler: Scheduler,
        parked: ParkedLanes,
        outages: Outages,
        look_ahead: LookAhead,
    ) -> None:
        self._crowd = max(min(_CROWD, consumer.subscription.max_messages // 8), 1)
        self._crowd_size = consumer.subscription.max_bytes // 8
        # A whole partition is meant to wait, and an unordered source has no owner to keep a lot.
        self._applies = consumer.subscription.order in ("key", "custom")
        self._now = context.clock.now
        self._scheduler = scheduler
        self._parked = parked
        self._outages = outages
        self._look_ahead = look_ahead
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """Call when a message has failed or more have been fetched."""
        if self._applies and self._scheduler.held and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_INTERVAL, self._check)

    def close(self) -> None:
        """Stops the timer."""
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        self._timer = None
        # In an outage, room is worth making only when it is the one way to find another message to probe with.
        if self._outages.down and (self._scheduler.has_untried or not self._look_ahead.is_exhausted):
            return
        now = self._now()
        waits = {
            head: record.next_try_at - now
            for head, record in self._scheduler.held.items()
            if record.next_try_at and record.next_try_at - record.since >= _LONG_WAIT
            if head.state is states.BACKING_OFF and self._parked.can_overflow(head)
        }
        if waits and self._is_crowd(list(waits)):
            # A message that came back from the lot, and is tried again soon, stays. What is behind it goes.
            leaving = {head for head, wait in waits.items() if not head.parked_in or wait >= _LONG_WAIT}
            for head, deliveries in self._scheduler.take_lanes(list(waits), leaving):
                # Another process would know nothing of the guard's circuit, and so would never end the wait early.
                is_local = self._scheduler.held[head].waits_for_guard
                lane = self._parked.overflow(head, deliveries, waits[head], is_local=is_local)
                if head in leaving:
                    self._scheduler.keep_held_in_lot(head, lane)

    def _is_crowd(self, heads: list[Delivery]) -> bool:
        count = len(heads) + sum(map(self._scheduler.queued_behind, heads))
        if count >= min(self._crowd, *(head.shard.max_unsettled // 4 for head in heads)):
            return True
        return sum(map(self._scheduler.lane_size, heads)) >= self._crowd_size
