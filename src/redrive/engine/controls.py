"""What an operator may do to a running consumer. It lasts as long as the process, and is always logged."""

from collections import deque
from collections.abc import Collection
from typing import TYPE_CHECKING

from redrive.brokers.records import Delivery
from redrive.engine.surroundings import Surroundings
from redrive.telemetry.tally import Stopwatch

if TYPE_CHECKING:
    from redrive.engine.engine import Engine

# What was done, and what could not be, in sentences.
Report = tuple[list[str], list[str]]


class Controls:
    def __init__(self, engine: "Engine", surroundings: Surroundings) -> None:
        # Who paused the consumer, and why.
        self.paused: str | None = None
        self.time_paused = Stopwatch(surroundings.clock.now)
        self._engine = engine
        self._name = engine.consumer.name
        self._subject = f"The operator's pause of {self._name}"
        self._health = surroundings.health

    def pause(self, by: str, reason: str = "") -> bool:
        """No more messages start. The consumer keeps its partitions, so that no other member takes up the work."""
        if self.paused:
            return False
        self.paused = f"Paused by {by}: {reason}".removesuffix(": ")
        self._engine.halted = True
        self.time_paused.start()
        self._health.report(self._subject, f"{self._name} is paused by {by}: {reason}".removesuffix(": "))
        return True

    def resume(self, by: str) -> bool:
        if not self.paused:
            return False
        self.paused = None
        self._engine.halted = self._engine.stopping
        self.time_paused.stop()
        self._health.note(f"{self._name} is resumed by {by}", warning=True)
        self._health.clear(self._subject)
        self._engine.wake()
        return True

    def retry_now(self, held: Collection[Delivery], by: str) -> Report:
        """Brings their next try forward, past its backoff and past an outage's turn-taking."""
        if held and self.paused:
            return [], [f"{self._name} is paused by an operator. Resume it first"]
        waiting, refused = self._take_waiting(held)
        for delivery in waiting:
            self._engine.recovery.holds[delivery].next_try_at = 0.0
        self._engine.urge(waiting)
        return self._announce(waiting, "tried now", by), refused

    def dead_letter_now(self, held: Collection[Delivery], by: str) -> Report:
        waiting, refused = self._take_waiting(held)
        for delivery in waiting:
            self._engine.recovery.cut_short(delivery, by)
        return self._announce(waiting, "being dead-lettered", by), refused

    def _take_waiting(self, held: Collection[Delivery]) -> tuple[list[Delivery], list[str]]:
        engine, wanted = self._engine, set(held)
        taken = engine.recovery.retries.remove(wanted.__contains__) if wanted else []
        for queue in (engine.lanes.ready, engine.outages.set_back, engine.urged):
            taken += _extract(queue, wanted)
        busy = wanted.difference(taken)
        return taken, [f"{_these(busy)} running or on the way to another destination. Look again"] if busy else []

    def _announce(self, deliveries: Collection[Delivery], fate: str, by: str) -> list[str]:
        if not deliveries:
            return []
        text = f"{_these(deliveries)} {fate}"
        self._health.note(f"{text}, as {by} asked", warning=True)
        return [text]


def _extract(queue: deque[Delivery], wanted: set[Delivery]) -> list[Delivery]:
    found = [delivery for delivery in queue if delivery in wanted]
    if found:
        rest = [delivery for delivery in queue if delivery not in wanted]
        queue.clear()
        queue.extend(rest)
    return found


def _these(deliveries: Collection[Delivery]) -> str:
    return f"{next(iter(deliveries))} is" if len(deliveries) == 1 else f"{len(deliveries):,} messages are"
