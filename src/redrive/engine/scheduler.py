"""Owns every queue in which a consumer's messages wait, and says which message runs next."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Literal

from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.parking.lane import ParkedLane
from redrive.consumer import Consumer
from redrive.engine import states
from redrive.engine.context import EngineContext
from redrive.engine.held import HeldInLot, HeldRecord
from redrive.engine.lanes import Lanes
from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.ready import ReadyQueue
from redrive.engine.sorter import Sorter
from redrive.engine.timers import Timers

HaltReason = Literal["stopping", "operator", "isolation"]
# Fetching rests while this many messages could start. A longer queue would only cost memory, and keep keys waiting.
_ENOUGH_READY = 512

_known_lane, _size_of = attrgetter("lane"), attrgetter("size")


class Scheduler:
    """The owner of a consumer's queues.

    Messages enter with `admit`, go to a worker with `take`, and leave with `settle` or `give_back`. `wake` is called
    whenever there may be a new message to take.
    """

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        parked: ParkedLanes,
        look_ahead: LookAhead,
        ready: ReadyQueue,
        outages: Outages,
        wake: Callable[[], None],
        on_held_returned: Callable[[Delivery, HeldRecord], None],
    ) -> None:
        # The messages that have failed here and are not settled, oldest first.
        self.held: dict[Delivery, HeldRecord] = {}
        self.held_in_lots: dict[ParkedLane, HeldInLot] = {}
        self._parked = parked
        self._settlements = parked.settlements
        self._look_ahead = look_ahead
        self._outages = outages
        self._wake = wake
        self._on_held_returned = on_held_returned
        self._wall = context.clock.wall
        self._loop = asyncio.get_running_loop()
        self._halts: set[HaltReason] = set()
        self._room = asyncio.Event()
        self._enough_ready = max(_ENOUGH_READY, 2 * consumer.subscription.batch_size)

        self._ready = ready
        self._arrivals = ready.arrivals
        self._lanes = Lanes(ready.arrivals, parked)
        self._sorter = Sorter(consumer, context, self._lanes, self._make_ready, self._sorted)
        self._not_due = Timers(context.clock.now, self._sorter.add)
        self._backing_off = Timers(context.clock.now, self._backoff_ended)
        self._settled: list[Delivery] = []
        self._flush_is_due = False

    # Messages entering.

    async def wait_for_room(self) -> None:
        """Returns once it is worth fetching more."""
        while not self._has_room():
            self._room.clear()
            await self._room.wait()

    def admit(self, batch: Sequence[Delivery]) -> None:
        """Takes in what the feed returned."""
        now = self._wall()
        due = [delivery for delivery in batch if delivery.due <= now and delivery.shard.owned]
        early = [] if len(due) == len(batch) else [each for each in batch if each.due > now and each.shard.owned]
        self._look_ahead.hold(due + early, dict.fromkeys(delivery.shard for delivery in early))
        for delivery in early:
            delivery.state = delivery.state.defer
            self._not_due.add(delivery, delivery.due - now)
        self._sorter.add(due)

    # Messages going to a worker.

    def halt(self, reason: HaltReason) -> None:
        """No message starts until every reason has been lifted."""
        self._halts.add(reason)

    def lift_halt(self, reason: HaltReason) -> None:
        """Takes back one reason."""
        self._halts.discard(reason)
        self._wake()

    def startable(self) -> int:
        """How many messages `take` would give now."""
        if self._halts:
            return 0
        count = self._ready.startable()
        # A pause takes arrivals out of the way, so that more are fetched for its probes to choose from.
        self._signal_room()
        return count

    def take(self) -> Delivery | None:
        """The message to try next, if any may start."""
        if self._halts:
            return None
        if self._ready.is_plain:
            return self._arrivals.popleft() if self._arrivals else None
        return self._ready.take()

    # Messages coming back from a worker.

    def back_off(self, delivery: Delivery, wait: float) -> None:
        """It is tried again after `wait`, and its lane stays blocked."""
        if delivery.shard.owned:
            delivery.state = delivery.state.back_off
            self._backing_off.add(delivery, wait)
        else:
            self.give_back(delivery)

    def bring_forward(self, records: Iterable[HeldRecord], *, urgent: bool) -> None:
        """Ends the backoff of these held messages, in memory or not. The `urgent` are tried even in a pause."""
        due = []
        for record in records:
            if isinstance(holder := record.holder, ParkedLane):
                self._parked.wake(holder, self.held_in_lots[holder].shard)
            elif holder and self._backing_off.cancel(holder):
                due.append(holder)
        (self.retry_now if urgent else self._make_ready)(due)

    def settle(self, delivery: Delivery) -> None:
        """It is finished, so its lane moves on. The feed hears at the end of this turn of the loop."""
        delivery.state = delivery.state.settle
        self._lanes.advance(delivery)
        self._settled.append(delivery)
        if not self._flush_is_due:
            self.flush_soon()

    def settle_forwarded(self, delivery: Delivery) -> None:
        """As `settle`, when no worker is at hand to take the lane's next message."""
        self.settle(delivery)
        self._wake()

    def give_back(self, head: Delivery) -> None:
        """Lets go of a lane's head without settling it, so that the broker delivers it again."""
        head.state = head.state.give_back
        self._lanes.advance(head)
        self._release([head])
        self._wake()

    def flush_soon(self) -> None:
        """Has `flush_settled` called at the end of this turn of the loop."""
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self.flush_settled)

    def flush_settled(self) -> None:
        """Passes on all that was settled in this turn of the loop, as one batch."""
        self._flush_is_due = False
        settled, self._settled = self._settled, []
        if settled:
            self._settlements.settle(settled)
        self._release(settled)

    # Batches.

    @property
    def is_halted(self) -> bool:
        """Whether no message may start."""
        return bool(self._halts)

    @property
    def is_in_trouble(self) -> bool:
        """Whether messages are being chosen with care, as in a pause, so that a batch should not wait to fill."""
        return not self._ready.is_plain

    def can_fill(self, count: int, size: int) -> bool:
        """Whether enough messages wait for a batch of this count or this many bytes."""
        # The look-ahead's totals are upper bounds, which spare most of the counting.
        look_ahead, lanes = self._look_ahead, self._lanes
        if len(self._arrivals) >= count or (look_ahead.count >= count and lanes.waiting_count() >= count):
            return True
        return look_ahead.size >= size and lanes.waiting_size() >= size

    def take_batch(self, count: int, size: int) -> tuple[list[Delivery], int]:
        """Takes heads, and then messages from behind them. Returns them all, and how many are heads.

        Call it only when `startable`. A probe goes alone.
        """
        first = self.take()
        assert first
        if first is self._ready.probe:
            return [first], 1
        heads = [first, *self._ready.take_beside(first, count - 1)]
        messages = heads + self._lanes.take_followers(heads, count - len(heads))
        if sum(map(_size_of, messages)) > size:
            fit = max(bisect_right(list(accumulate(map(_size_of, messages))), size), 1)
            self.put_back(messages[max(fit, len(heads)) :])
            self.put_back_heads(heads[fit:])
            del messages[fit:], heads[fit:]
        return messages, len(heads)

    def settle_batch(self, messages: list[Delivery], heads: Sequence[Delivery]) -> None:
        """They are finished, and the lanes of `heads` move on."""
        advance = self._lanes.advance
        for head in heads:
            advance(head)
        for delivery in messages:
            delivery.state = delivery.state.settle
        self._settled += messages
        self.flush_soon()

    def put_back(self, followers: Sequence[Delivery]) -> None:
        """Returns a batch's unfinished messages to their places behind the heads of their lanes."""
        self._lanes.put_back([delivery for delivery in followers if delivery.shard.owned])
        if gone := list(filter(is_disowned, followers)):
            for delivery in gone:
                delivery.state = delivery.state.give_back
            self._release(gone)

    def put_back_heads(self, heads: Sequence[Delivery]) -> None:
        """Puts a batch's unfinished heads first in line again. Put their followers back before."""
        for head in reversed(heads):
            self._ready.ended(head)
            if head.shard.owned:
                head.state = head.state.make_ready
                self._arrivals.appendleft(head)
            else:
                self.give_back(head)

    # Parking.

    def take_behind(self, head: Delivery) -> list[Delivery]:
        """Takes out the messages that are to be parked behind `head`. Those that are parked already are let go."""
        return self._leave(self._lanes.remove_behind(head, self._parked.same_lane(head)))

    def take_lanes(self, heads: list[Delivery], leaving: set[Delivery]) -> Iterator[tuple[Delivery, list[Delivery]]]:
        """As `take_behind`, for held messages that are backing off. Those that are `leaving` are taken too."""
        self._backing_off.remove(leaving.__contains__)
        for head in heads:
            behind = self.take_behind(head)
            if head in leaving:
                yield head, [head, *behind]
                self._lanes.advance(head)
                self._leave([head])
            elif behind:
                yield head, behind
        self._wake()

    def keep_held_in_lot(self, head: Delivery, lane: ParkedLane) -> None:
        """Keeps a held message's record until the message comes back."""
        record = self.held.pop(head)
        record.holder = lane
        self.held_in_lots[lane] = HeldInLot(record, head.shard, repr(head), head.tries.failed)

    def settle_parked(self, deliveries: list[Delivery]) -> None:
        """Their copies in the parking lot are confirmed."""
        self.settle_batch(deliveries, ())

    def admit_parked(self, deliveries: list[Delivery], lane: ParkedLane) -> None:
        """Takes in messages that were read back from the parking lot."""
        self._look_ahead.hold(deliveries, ())
        self.unpark(deliveries, lane)

    def unpark(self, deliveries: list[Delivery], lane: ParkedLane | None) -> None:
        """Lets the messages into their lanes, which are known."""
        held = self.held_in_lots.pop(lane, None) if lane else None
        self._lanes.admit(deliveries, _known_lane)
        if held and deliveries and deliveries[0].state is not states.PARKING:
            held.record.holder = deliveries[0]
            self.held[deliveries[0]] = held.record
            self._on_held_returned(deliveries[0], held.record)
        elif held:
            held.record.holder = None
        self._wake()

    def give_back_unparked(self, deliveries: list[Delivery]) -> None:
        """Lets go of messages whose shard went before they could be parked."""
        for delivery in deliveries:
            delivery.state = delivery.state.give_back
        for lane in [lane for lane, held in self.held_in_lots.items() if not held.shard.owned]:
            self.held_in_lots.pop(lane).record.holder = None
        self._release(deliveries)

    def _leave(self, deliveries: list[Delivery]) -> list[Delivery]:
        for delivery in deliveries:
            delivery.state = delivery.state.give_back if delivery.parked_in else delivery.state.park
        if deliveries and deliveries[0].parked_in:
            self._release(deliveries)
        return deliveries

    # Suspects whose lane depends on their body.

    def decode_if_unsorted(self, suspect: Delivery) -> bool:
        """Finds the suspect's lane and puts it there, if it has yet to be decoded."""
        if unsorted := self._sorter.undecoded_suspect is suspect:
            self._sorter.sort_first([suspect])
        return unsorted

    def isolation_ended(self, suspect: Delivery) -> None:
        """Lets in the messages that waited to learn its lane."""
        if self._sorter.undecoded_suspect is suspect:
            self._sorter.suspect_decoded()

    # Operators, shutdowns and rebalances.

    def take_waiting(self, held: Collection[Delivery]) -> list[Delivery]:
        """Takes out of their queues those of the held messages that are only waiting for their next try."""
        waiting = {delivery for delivery in held if delivery.state in (states.BACKING_OFF, states.READY)}
        return self._remove_heads(waiting.__contains__) if waiting else []

    def retry_now(self, deliveries: list[Delivery]) -> None:
        """Puts messages from `take_waiting` first in line, even in an outage."""
        for delivery in deliveries:
            delivery.state = delivery.state.make_ready
            self.held[delivery].next_try_at = 0.0
        self._ready.add_urgent(deliveries)
        self._wake()

    def disown(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        """Gives back all of theirs that is waiting. What is running or being forwarded is given back when it ends."""
        for shard in shards:
            shard.owned = False
        self._look_ahead.remove(shards)
        self._look_ahead.disown([each for each in deliveries if each.state and states.TRANSITIONS[each.state]])
        behind = self._lanes.remove_queued(is_disowned)
        behind += self._not_due.remove(is_disowned) + self._sorter.remove(is_disowned)
        for delivery in behind:
            delivery.state = delivery.state.give_back
        self._release(behind)
        for head in self._remove_heads(is_disowned):
            self.give_back(head)

    def queued_behind(self, head: Delivery) -> int:
        """How many messages wait for this one."""
        return self._lanes.queued_behind(head)

    def count_behind(self, record: HeldRecord) -> int:
        """How many messages wait for a held one, in memory or in its parking lot."""
        holder = record.holder
        if isinstance(holder, Delivery) and not holder.parked_in:
            return self.queued_behind(holder)
        lane = holder.parked_in if isinstance(holder, Delivery) else holder
        return lane.count + len(lane.arriving) - 1 if lane else 0

    def lane_size(self, head: Delivery) -> int:
        """The bytes of this message and of those that wait for it."""
        return self._lanes.lane_size(head)

    def holds_up_other_keys(self, head: Delivery) -> bool:
        """Whether messages of other keys wait for this one, as they do under `order="partition"`."""
        return self._lanes.holds_up_other_keys(head)

    @property
    def has_untried(self) -> bool:
        """Whether some message that has not failed only waits for a worker."""
        return self._ready.has_untried

    def _make_ready(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.state = delivery.state.make_ready
        self._arrivals.extend(deliveries)
        self._wake()

    def _backoff_ended(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.state = delivery.state.make_ready
        self._ready.add_retries(deliveries)
        # A doubted message takes up its share of the workers until the queue hears of its success.
        self._outages.watching |= not self._ready.is_plain
        self._wake()

    def _remove_heads(self, unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
        return self._backing_off.remove(unwanted) + self._ready.remove(unwanted)

    def _release(self, deliveries: list[Delivery]) -> None:
        self._look_ahead.release(deliveries)
        if records := self.held:
            for delivery in deliveries:
                if record := records.pop(delivery, None):
                    record.holder = None
        # A shutdown lets every held message go, and ends no outage.
        if self._outages.down and not (records or self.held_in_lots or "stopping" in self._halts):
            self._outages.end()
        # A message that killed the process before its lane was known holds up the later ones until it is gone.
        if (suspect := self._sorter.undecoded_suspect) and suspect in deliveries:
            self._sorter.suspect_decoded()
        self._signal_room()

    def _sorted(self) -> None:
        self._wake()
        self._signal_room()

    def _signal_room(self) -> None:
        if self._has_room():
            self._room.set()

    def _has_room(self) -> bool:
        return len(self._arrivals) < self._enough_ready and not self._look_ahead.full and not self._sorter


def is_disowned(delivery: Delivery) -> bool:
    """Whether the message is no longer this process's to handle."""
    return not delivery.shard.owned
