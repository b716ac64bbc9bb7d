"""What an operator may do to a running consumer. Each order is logged."""

from collections.abc import Collection
from itertools import chain, islice
from typing import NamedTuple

from redrive.brokers.records import Delivery
from redrive.brokers.shared.parking.lane import ParkedLane
from redrive.clock import Stopwatch
from redrive.engine.context import EngineContext
from redrive.engine.held import HeldInLot, HeldRecord
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler


class Report(NamedTuple):
    """What came of an order about held messages."""

    # In sentences.
    done: list[str]
    refused: list[str]
    # The ids that named a message held here.
    recognised: list[str]


class Controls:
    """The operator's orders for one consumer. `run` tells this process's ids of held messages from another's."""

    def __init__(
        self, name: str, context: EngineContext, scheduler: Scheduler, parked: ParkedLanes, recovery: Recovery
    ) -> None:
        # Who paused the consumer, and why.
        self.paused: str | None = None
        self.time_paused = Stopwatch(context.clock.now)
        # How long the present pause had lasted when this process learnt of it.
        self.paused_before = 0.0
        self.name = name
        self._subject = f"The operator's pause of {name}"
        self._health = context.health
        self._scheduler = scheduler
        self._parked = parked
        self._recovery = recovery

    def pause(self, by: str, reason: str = "", age: float = 0.0) -> bool:
        """No more messages start. The consumer keeps its partitions, so that no other member takes up the work."""
        if self.paused:
            return False
        self.paused, self.paused_before = spell_pause(by, reason), age
        self._scheduler.halt("operator")
        self.time_paused.start()
        # The process stays ready, or a release could not take over while the app is paused.
        self._health.report(self._subject, f"{self.name} is paused by {by}: {reason}".removesuffix(": "), "notice")
        return True

    def resume(self, by: str) -> bool:
        """Ends an operator's pause, and returns whether there was one."""
        if not self.paused:
            return False
        self.paused = None
        self.time_paused.stop()
        self._health.note(f"{self.name} is resumed by {by}", warning=True)
        self._health.clear(self._subject)
        self._scheduler.lift_halt("operator")
        return True

    def retry_now(self, ids: Collection[str] | None, run: str, by: str) -> Report:
        """Brings the next try of those held messages forward, or of all, past their backoff and past an outage."""
        held, in_lots, recognised = self._find(ids, run)
        if recognised and self.paused:
            return Report([], [f"{self.name} is paused by an operator. Resume it first"], recognised)
        waiting = self._scheduler.take_waiting(held)
        self._scheduler.retry_now(waiting)
        return self._report(held, [*waiting, *self._bring_back(in_lots)], recognised, "tried now", by)

    def dead_letter_now(self, ids: Collection[str], run: str, by: str) -> Report:
        """Dead-letters those held messages, with tries still to come. Their keys go on without them."""
        held, in_lots, recognised = self._find(ids, run)
        waiting = self._scheduler.take_waiting(held)
        for delivery in waiting:
            self._recovery.dead_letter_now(delivery, by)
        for each in in_lots.values():
            each.record.dead_letter_for = by
        return self._report(held, [*waiting, *self._bring_back(in_lots)], recognised, "being dead-lettered", by)

    def held_returned(self, delivery: Delivery, record: HeldRecord) -> None:
        """A held message is back from its parking lot, so an order that waited for it can be carried out."""
        if record.dead_letter_for is not None and self._scheduler.take_waiting([delivery]):
            self._recovery.dead_letter_now(delivery, record.dead_letter_for)

    def _find(
        self, ids: Collection[str] | None, run: str
    ) -> tuple[list[Delivery], dict[ParkedLane, HeldInLot], list[str]]:
        records, in_lots = self._scheduler.held, self._scheduler.held_in_lots
        named = chain(records.items(), ((lane, held.record) for lane, held in in_lots.items()))
        found = ((owner, record.id(run)) for owner, record in named)
        if ids is not None:
            # The ids that `status` shows are the oldest, so the search for them ends early.
            wanted = set(ids)
            found = (pair for pair in found if pair[1] in wanted)
        chosen = dict(islice(found, None if ids is None else len(ids)))
        held = [owner for owner in chosen if isinstance(owner, Delivery)]
        return held, {owner: in_lots[owner] for owner in chosen if isinstance(owner, ParkedLane)}, list(chosen.values())

    def _bring_back(self, in_lots: dict[ParkedLane, HeldInLot]) -> list[str]:
        for lane, held in in_lots.items():
            self._parked.wake(lane, held.shard)
        return [held.message for held in in_lots.values()]

    def _report(
        self, held: list[Delivery], moved: list[Delivery | str], recognised: list[str], fate: str, by: str
    ) -> Report:
        report = Report([], [], recognised)
        if moved:
            report.done.append(f"{_these(moved)} {fate}")
            self._health.note(f"{report.done[0]}, as {by} asked", warning=True)
        if busy := set(held).difference(moved):
            report.refused.append(f"{_these(busy)} running or on the way to another destination. Look again")
        return report


def spell_pause(by: str, reason: str) -> str:
    """Returns who paused a consumer and why, as `status` and the console show it."""
    return f"Paused by {by}: {reason}".removesuffix(": ")


def _these(messages: Collection[object]) -> str:
    return f"{next(iter(messages))} is" if len(messages) == 1 else f"{len(messages):,} messages are"
