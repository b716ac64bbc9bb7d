"""What an engine is doing and holding, for people and metrics to read. Nothing here is on a message's path."""

import math
from itertools import chain, islice

from msgspec import Struct

from redrive.clock import Clock
from redrive.engine.circuits import Circuits
from redrive.engine.controls import Controls
from redrive.engine.counts import Counts
from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.scheduler import Scheduler
from redrive.telemetry.tally import Tally

HELD_SHOWN = 50
# Counting this many parked keys each second takes under 1% of a core.
_KEYS_COUNTED_A_SECOND = 20_000


class HeldMessage(Struct, frozen=True):
    """A message that has failed in this process and is not settled."""

    consumer: str
    # The shard and position, as in "orders[3]@120".
    message: str
    tries: int
    held_for: float
    # Seconds until its backoff ends; `None` while its copy is on the way to another destination.
    next_try_in: float | None
    queued_behind: int
    error_type: str
    error_message: str
    # What an operator names it by. A position would not do: on RabbitMQ each process counts its own.
    id: str = ""


class Paused(Struct, frozen=True):
    """Why a consumer is paused, and for how many seconds it has been."""

    reason: str
    lasted: float
    next_probe_in: float | None = None


class Parked(Struct, frozen=True):
    """What one process has in its parking lots."""

    # The keys that wait behind a dead letter, their messages, and the seconds for which the oldest has waited.
    keys: int = 0
    messages: int = 0
    oldest_age: float = 0.0
    # Messages that will come back by themselves: the overflow from memory, and those of keys that have been freed.
    returning: int = 0


class ConsumerState(Struct, frozen=True):
    """One consumer in one process. Totals are since the process began."""

    name: str
    # By an operator, and by an outage.
    paused: Paused | None
    outage: Paused | None
    time_paused: dict[str, float]
    tries: int
    settled: dict[str, int]
    retries: dict[str, int]
    in_flight: int
    fetched: int
    fetched_bytes: int
    held_count: int
    blocked_keys: int
    # The oldest few.
    held: list[HeldMessage]
    parked: Parked = Parked()
    braking: bool = False
    # How many tries may run at once, which is less than the consumer's concurrency while a dependency is overloaded.
    concurrency: int = 0
    # How many guards, each tenant's counted apart, refuse calls because their dependency is down.
    guards_down: int = 0


class Status:
    """Reads one engine's parts. `run` tells this process's ids of held messages from another's."""

    def __init__(
        self,
        name: str,
        clock: Clock,
        counts: Counts,
        look_ahead: LookAhead,
        scheduler: Scheduler,
        parked: ParkedLanes,
        outages: Outages,
        circuits: Circuits,
        controls: Controls,
    ) -> None:
        self._name = name
        self._now = clock.now
        self._counts = counts
        self._look_ahead = look_ahead
        self._scheduler = scheduler
        self._parked = parked
        self._wall = clock.wall
        self._outages = outages
        self._circuits = circuits
        self._controls = controls
        self._last_count, self._counted_at = Parked(), -math.inf

    @property
    def in_outage(self) -> bool:
        """Whether a dependency is down."""
        return self._outages.down or bool(self._circuits.down)

    def held(self, run: str = "", limit: int | None = None) -> list[HeldMessage]:
        """The held messages, oldest first."""
        now, scheduler = self._now(), self._scheduler
        in_memory = ((record, repr(delivery), delivery.tries.failed) for delivery, record in scheduler.held.items())
        in_lots = ((held.record, held.message, held.tries) for held in scheduler.held_in_lots.values())
        return [
            HeldMessage(
                self._name,
                message,
                tries,
                now - record.since,
                None if record.next_try_at is None else max(record.next_try_at - now, 0.0),
                scheduler.count_behind(record),
                record.error_type,
                record.error_message,
                record.id(run),
            )
            for record, message, tries in islice(chain(in_lots, in_memory), limit)
        ]

    def parked(self) -> Parked:
        """Counts what is in this process's parking lots."""
        keys = messages = returning = 0
        oldest = now = self._wall()
        for lane in self._parked.lanes():
            if lane.blocker:
                keys, messages, oldest = keys + 1, messages + lane.count, min(oldest, lane.blocker.since)
            else:
                returning += lane.count
        return Parked(keys, messages, now - oldest, returning)

    def parked_lately(self) -> Parked:
        """As `parked()`, but a count of very many keys is used again for some seconds, since every heartbeat asks."""
        if self._now() - self._counted_at >= self._parked.lane_count // _KEYS_COUNTED_A_SECOND:
            self._last_count, self._counted_at = self.parked(), self._now()
        return self._last_count

    def has_returning(self) -> bool:
        """Whether `parked()` would count any message as returning. It stops at the first."""
        return any(not lane.blocker and lane.count for lane in self._parked.lanes())

    def snapshot(self, tally: Tally, run: str) -> ConsumerState:
        """Everything that `status`, the console and the metrics show."""
        counts, controls, outages, records = self._counts, self._controls, self._outages, self._scheduler.held
        retries, gave_up = tally.retries[self._name], tally.gave_up[self._name]
        outage = Paused(outages.cause, outages.time_paused.current, max(outages.next_probe_at - self._now(), 0.0))
        return ConsumerState(
            self._name,
            Paused(controls.paused, controls.paused_before + controls.time_paused.current) if controls.paused else None,
            outage if outages.down else None,
            {"operator": controls.time_paused.total, "outage": outages.time_paused.total},
            counts.begun,
            {
                "succeeded": counts.succeeded + counts.succeeded_beside,
                "skipped": counts.skipped + counts.skipped_beside,
                "ignored": gave_up["ignored"],
                "invalid": gave_up["invalid"],
                "dead_lettered": gave_up["error"],
            },
            {how: retries[how] for how in ("in_place", "later", "free", "refused")},
            counts.in_flight,
            self._look_ahead.count,
            self._look_ahead.size,
            len(records) + len(self._scheduler.held_in_lots),
            sum(delivery.lane is not None for delivery in records) + len(self._scheduler.held_in_lots),
            self.held(run, HELD_SHOWN),
            self.parked_lately(),
            outages.brake.is_on,
            outages.concurrency.settled,
            len(self._circuits.down),
        )
