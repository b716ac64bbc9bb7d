"""Decides which of a consumer's messages are parked, and keeps a lot open for each of its shards."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import attrgetter, length_hint
from typing import Protocol

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.feed import Feed
from redrive.brokers.shared.parking.budget import Budget
from redrive.brokers.shared.parking.formats import LONGEST_PLAIN_ID, Blocker
from redrive.brokers.shared.parking.lane import ParkedLane
from redrive.brokers.shared.parking.lot import Lot
from redrive.consumer import Consumer
from redrive.engine.context import EngineContext
from redrive.engine.parking.lane_ids import LaneIds
from redrive.engine.parking.releases import Releases, hold_id_of
from redrive.engine.parking.settlements import Settlements
from redrive.engine.parking.waits import Waits

# In one process, for one consumer. Each takes up to about 2 KB of memory.
MAX_PARKED_KEYS = 200_000
_TIME_TO_CLOSE = 10.0

_key_of, _shard_of = attrgetter("key"), attrgetter("shard")


class Queues(Protocol):
    """The scheduler, as parking sees it."""

    def settle_parked(self, deliveries: list[Delivery]) -> None:
        """Settles messages whose copies in the lot are confirmed."""

    def admit_parked(self, deliveries: list[Delivery], lane: ParkedLane) -> None:
        """Takes in messages that were read back from the lot."""

    def unpark(self, deliveries: list[Delivery], lane: ParkedLane | None) -> None:
        """Lets in messages that waited to be parked, and no longer need to be."""


class ParkedLanes:
    """One consumer's parked lanes. `queues` returns the scheduler, which is built after this."""

    def __init__(
        self, consumer: Consumer, context: EngineContext, feed: Feed, broker: Broker, queues: Callable[[], Queues]
    ) -> None:
        self.lane_count = 0
        self._name = consumer.name
        self._blocks = consumer.subscription.parks
        self._order = consumer.subscription.order
        self._context = context
        self._feed = feed
        self._queues = queues
        self._budget = Budget(consumer.subscription, self._room_made)
        # With no order, a key that an earlier order blocked is freed at once.
        self._waits = Waits(consumer.subscription.park_for if self._blocks else 0, context.clock.wall, self._expired)
        self._releases = Releases(consumer, context, broker.store, self._waits.released, feed.settle)
        self._in_state = broker.has_state
        self._lots: dict[Shard, tuple[Lot, asyncio.Task[None]]] = {}
        self.settlements = Settlements(feed, self._lots, self._budget, self._releases)
        self._ids = LaneIds(by_value=self._order == "custom")
        # The new letters that hold a key and are not yet settled, and the tasks that then wait for their commits.
        self._blocking: dict[Delivery, tuple[Lot, ParkedLane]] = {}
        self._commits: set[asyncio.Task[None]] = set()
        # What the source delivers at the limit waits here, in order.
        self._over_limit: list[Delivery] = []
        self._limit_subject = f"The limit on parked keys of {consumer.name}"

    # Shards.

    @property
    def shards(self) -> list[Shard]:
        """Those whose lots are open."""
        return list(self._lots)

    def assigned(self, stores: Mapping[Shard, ParkingLot]) -> None:
        """Takes on what the shards' earlier owners parked."""
        any_blocked = False
        for shard, store in stores.items():
            lot = Lot(shard, store, self, self._budget, self._context.health, self._context.clock)
            self._lots[shard] = lot, self._context.spawn(lot.run())
            self.lane_count += len(lot.lanes)
            for lane in lot.lanes.values():
                if (blocker := lane.blocker) and blocker.in_state != self._in_state:
                    # The app has moved to another audit log, in which the old position means nothing.
                    lane.blocker = Blocker(blocker.hold_id, blocker.since, 0, self._in_state)
                    lot.touch(lane)
                self._waits.add(lot, lane)
                any_blocked |= bool(lane.blocker)
        if any_blocked:
            self._releases.follow(from_start=True)
        self._check_limit()

    async def give_up(self, shards: Collection[Shard], *, clean: bool) -> list[Delivery]:
        """Closes their lots. Returns the deliveries that were yet to be parked, for the broker to deliver again."""
        lots = [self._lots[shard][0] for shard in shards if shard in self._lots]
        try:
            async with asyncio.timeout(_TIME_TO_CLOSE):
                if clean:
                    await asyncio.gather(self._releases.flush(), *(lot.stop_running() for lot in lots))
        except TimeoutError:
            text = f"The progress of {self._name}'s parked messages could not be stored, so some may run again."
            self._context.health.note(text, warning=True)
        unparked = [delivery for delivery in self._over_limit if not delivery.shard.owned]
        self._over_limit = [delivery for delivery in self._over_limit if delivery.shard.owned]
        for lot in lots:
            if self._lots.get(lot.shard):
                self._lots.pop(lot.shard)[1].cancel()
                for lane in lot.close():
                    unparked += lane.arriving
                    self._forget(lane)
        self._check_limit()
        return unparked

    def close(self) -> list[asyncio.Task[None]]:
        """Cancels its tasks, and returns them."""
        tasks = [*self._commits, *(task for _, task in self._lots.values())]
        for task in tasks:
            task.cancel()
        self._waits.close()
        return [*tasks, *self._releases.close()]

    # Messages from the source.

    def keys_to_check(self, deliveries: Sequence[Delivery]) -> Collection[bytes | None]:
        """The keys of those that `divert` might take. Sifting a whole batch at once spares the others a call each."""
        if not self.lane_count:
            return ()
        if self._order == "custom" or self._over_limit or self.lane_count >= MAX_PARKED_KEYS:
            return set(map(_key_of, deliveries))
        shards = set(map(_shard_of, deliveries))
        parked = [lot.lanes for shard in shards & self._lots.keys() if (lot := self._lots[shard][0]).lanes]
        keys = set(map(_key_of, deliveries)) if parked else set()
        found: set[bytes | None] = set()
        if max(map(length_hint, keys), default=0) > LONGEST_PLAIN_ID:
            found = {key for key in keys if length_hint(key) > LONGEST_PLAIN_ID}
        for lanes in parked:
            found |= lanes.keys() & keys
        return found

    def divert(self, delivery: Delivery) -> bool:
        """Takes the delivery if its key is parked."""
        found = self._lots.get(delivery.shard)
        if found is None or delivery.parked_in:
            return False
        if self._over_limit or self.lane_count >= MAX_PARKED_KEYS:
            delivery.state = delivery.state.park
            self._over_limit.append(delivery)
            return True
        lane = found[0].lanes.get(self._ids.of(delivery))  # type: ignore[arg-type]
        if lane is None:
            return False
        if delivery.replayed and lane.blocker and lane.blocker.hold_id == hold_id_of(delivery):
            return False  # Another tool has sent the letter itself back to the source.
        delivery.state = delivery.state.park
        lane.arriving.append(delivery)
        if len(lane.arriving) == 1 or lane.out:
            found[0].touch(lane, urgent=not lane.out)
        return True

    # Dead letters, and held messages that overflow.

    def would_block(self, letter: Delivery) -> bool:
        """Whether this message holds its key once it is a dead letter. A replayed one keeps the hold that it has."""
        if not self._blocks or letter.shard not in self._lots:
            return False
        if letter.parked_in:
            return self._order == "custom" or letter.key is not None
        lane_id = self._ids.of(letter)
        return lane_id is not None and lane_id not in self._lots[letter.shard][0].lanes

    def may_hold_key(self, delivery: Delivery) -> bool:
        """Whether this is a replayed letter whose key may be waiting behind it. Only the key's owner knows."""
        return self._blocks and delivery.replayed and (self._order == "custom" or delivery.key is not None)

    def same_lane(self, head: Delivery) -> Callable[[Delivery], bool]:
        """Tells which of the messages queued behind `head` are parked with it."""
        shard, key, any_key = head.shard, head.key, self._order == "custom" or head.parked_in
        return lambda other: (
            other.shard is shard and other.parked_in is head.parked_in and (any_key or other.key == key)
        )

    async def block(self, letter: Delivery, behind: list[Delivery]) -> None:
        """Parks the key, beginning with `behind`. Returns once that is durable, when the letter may be settled."""
        lot, lane = self._move(letter, behind)
        if not letter.parked_in:
            lane.letters += 1
            self._blocking[letter] = lot, lane
        # Two unequal values of an order function can have one id. They then share the first one's hold.
        if not lane.blocker:
            self._waits.remove(lane)
            lane.blocker = Blocker(
                hold_id_of(letter), self._context.clock.wall(), self._releases.heard_to, self._in_state
            )
            self._waits.add(lot, lane)
        self._releases.follow()
        try:
            await lot.flush()
        except asyncio.CancelledError:
            text = f"{letter} is a dead letter, but its hold on its key could not be stored, so it may run again."
            self._context.health.note(text, warning=True)
            raise

    def letter_left(self, letter: Delivery) -> None:
        """A letter has been settled or given back. Once that is durable, what waits behind it may be stored."""

        async def store_after_commit(lot: Lot, lane: ParkedLane) -> None:
            await self._feed.flush()
            lane.letters -= 1
            lot.touch(lane)

        if blocked := self._blocking.pop(letter, None):
            self._commits.add(task := self._context.spawn(store_after_commit(*blocked)))
            task.add_done_callback(self._commits.discard)

    def can_overflow(self, head: Delivery) -> bool:
        """Whether a held message's lane may move out of memory."""
        if head.parked_in:
            return True
        if (self._order == "custom" and head.lane is None) or head.replayed:
            return False
        return head.shard in self._lots and self.lane_count < MAX_PARKED_KEYS // 4 * 3

    def overflow(self, head: Delivery, deliveries: list[Delivery], wait: float, *, is_local: bool) -> ParkedLane:
        """Parks the end of a held message's lane. If that includes the message, it comes back after `wait`.

        A wait that `is_local` does not bind the shard's next owner.
        """
        lot, lane = self._move(head, deliveries)
        if deliveries[0] is head:
            now = self._context.clock.wall()
            lane.due = now if is_local else now + wait
            self._waits.add(lot, lane, now + wait)
        return lane

    def wake(self, lane: ParkedLane, shard: Shard) -> None:
        """Brings a lane back now."""
        self._waits.end(self._lots[shard][0], lane)

    def letter_finished(self, replayed: Delivery) -> None:
        """A replayed message is about to be settled, and is not a dead letter again. That frees its key."""
        if self._blocks and not replayed.parked_in:
            self.settlements.release_before_settling(replayed)

    def lanes(self) -> Iterator[ParkedLane]:
        """All of them, for status and metrics."""
        return (lane for lot, _ in self._lots.values() for lane in lot.lanes.values())

    # What the lots call.

    def stored(self, deliveries: list[Delivery]) -> None:
        """Settles deliveries whose copies are in their lot."""
        self._queues().settle_parked(deliveries)

    def read_back(self, lane: ParkedLane, deliveries: list[Delivery]) -> None:
        """Gives parked messages to the scheduler."""
        # They must finish in order, even if they were parked under another order and their keys differ. The order
        # function is not asked again, since decoding may fail or kill the process.
        first = deliveries[0]
        by_key = self._order == "key" and first.key is not None and all(each.key == first.key for each in deliveries)
        shared_lane = first.key if by_key else first.shard if self._order == "partition" else lane
        for delivery in deliveries:
            delivery.lane = shared_lane
        self._queues().admit_parked(deliveries, lane)

    def lane_ended(self, lane: ParkedLane) -> None:
        """Lets the key's newest messages run, which were never stored."""
        self._forget(lane)
        # These came before any that wait at the limit.
        later, self._over_limit = self._over_limit, []
        self._queues().unpark(lane.arriving, lane)
        self._over_limit += later
        self._check_limit()

    def _move(self, head: Delivery, deliveries: list[Delivery]) -> tuple[Lot, ParkedLane]:
        lot = self._lots[head.shard][0]
        if lane := head.parked_in:
            lot.put_back(lane, deliveries)
        else:
            # A message with no key has no order, so it gets a lane of its own.
            lane_id = self._ids.of(head)
            lane_id = secrets.token_bytes(16) if lane_id is None else lane_id
            self.lane_count += lane_id not in lot.lanes
            lane = lot.lane(lane_id)
            lane.arriving += deliveries
            self._ids.remember(head, lane.id)
            self._check_limit()
        lot.touch(lane)
        return lot, lane

    def _expired(self, blocker: Blocker) -> None:
        text = (
            f"The key behind {self._name}'s dead letter {blocker.hold_id.rpartition('#')[0]} goes on, because park_for "
            "or order= lets it wait no longer. A replay of that letter will run after newer messages."
        )
        self._context.health.note(text, warning=True)

    def _forget(self, lane: ParkedLane) -> None:
        self._waits.remove(lane)
        self._budget.reserve(lane, 0, 0)
        self.lane_count -= 1
        self._ids.forget(lane.id)

    def _check_limit(self) -> None:
        if self.lane_count >= MAX_PARKED_KEYS:
            text = (
                f"{self._name} is paused, because {MAX_PARKED_KEYS:,} of its keys are parked, which is the limit. "
                "Discard their dead letters, or free the keys with `redrive dlq release`."
            )
            self._context.health.report(self._limit_subject, text, "notice")
            return
        self._context.health.clear(self._limit_subject)
        if waiting := self._over_limit:
            self._over_limit = []
            self._queues().unpark(waiting, None)

    def _room_made(self) -> None:
        for lot, _ in self._lots.values():
            lot.room_made()
