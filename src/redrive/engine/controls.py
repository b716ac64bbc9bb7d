"""What an operator may do to a running consumer. It lasts as long as the process, and is always logged."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from redrive.brokers.records import Delivery
from redrive.engine.context import EngineContext
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler
from redrive.telemetry.tally import Stopwatch


class Report(NamedTuple):
    """What came of an order about held messages."""

    # In sentences.
    done: list[str]
    refused: list[str]
    # The ids that named a message held here.
    recognised: list[str]


class Controls:
    """The operator's orders for one consumer. `run` tells this process's ids of held messages from another's."""

    def __init__(self, name: str, context: EngineContext, scheduler: Scheduler, recovery: Recovery) -> None:
        # Who paused the consumer, and why.
        self.paused: str | None = None
        self.time_paused = Stopwatch(context.clock.now)
        self.name = name
        self._subject = f"The operator's pause of {name}"
        self._health = context.health
        self._scheduler = scheduler
        self._recovery = recovery

    def pause(self, by: str, reason: str = "") -> bool:
        """No more messages start. The consumer keeps its partitions, so that no other member takes up the work."""
        if self.paused:
            return False
        self.paused = f"Paused by {by}: {reason}".removesuffix(": ")
        self._scheduler.halt("operator")
        self.time_paused.start()
        self._health.report(self._subject, f"{self.name} is paused by {by}: {reason}".removesuffix(": "))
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
        held = self._find(ids, run)
        if held and self.paused:
            return Report([], [f"{self.name} is paused by an operator. Resume it first"], list(held.values()))
        waiting = self._scheduler.take_waiting(held)
        self._scheduler.retry_now(waiting)
        return self._report(held, waiting, "tried now", by)

    def dead_letter_now(self, ids: Collection[str], run: str, by: str) -> Report:
        """Dead-letters those held messages, with tries still to come."""
        held = self._find(ids, run)
        waiting = self._scheduler.take_waiting(held)
        for delivery in waiting:
            self._recovery.dead_letter_now(delivery, by)
        return self._report(held, waiting, "being dead-lettered", by)

    def _find(self, ids: Collection[str] | None, run: str) -> dict[Delivery, str]:
        named = ((delivery, hold.id(run)) for delivery, hold in self._scheduler.holds.items())
        if ids is None:
            return dict(named)
        # The ids that `status` shows are the oldest, so the search for them ends early.
        wanted = set(ids)
        return dict(islice((pair for pair in named if pair[1] in wanted), len(wanted)))

    def _report(self, held: dict[Delivery, str], moved: list[Delivery], fate: str, by: str) -> Report:
        report = Report([], [], list(held.values()))
        if moved:
            report.done.append(f"{_these(moved)} {fate}")
            self._health.note(f"{report.done[0]}, as {by} asked", warning=True)
        if busy := held.keys() - moved:
            report.refused.append(f"{_these(busy)} running or on the way to another destination. Look again")
        return report


def _these(deliveries: Collection[Delivery]) -> str:
    return f"{next(iter(deliveries))} is" if len(deliveries) == 1 else f"{len(deliveries):,} messages are"
