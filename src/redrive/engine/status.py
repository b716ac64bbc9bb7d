"""What an engine is doing and holding, for people and metrics to read. Nothing here is on a message's path."""

from itertools import islice

from msgspec import Struct

from redrive.clock import Clock
from redrive.engine.controls import Controls
from redrive.engine.counts import Counts
from redrive.engine.lookahead import LookAhead
from redrive.engine.outages import Outages
from redrive.engine.scheduler import Scheduler
from redrive.telemetry.tally import Tally

HELD_SHOWN = 50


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


class Status:
    """Reads one engine's parts. `run` tells this process's ids of held messages from another's."""

    def __init__(
        self,
        name: str,
        clock: Clock,
        counts: Counts,
        look_ahead: LookAhead,
        scheduler: Scheduler,
        outages: Outages,
        controls: Controls,
    ) -> None:
        self._name = name
        self._now = clock.now
        self._counts = counts
        self._look_ahead = look_ahead
        self._scheduler = scheduler
        self._outages = outages
        self._controls = controls

    @property
    def in_outage(self) -> bool:
        """Whether a dependency is down."""
        return bool(self._outages.down)

    def held(self, run: str = "", limit: int | None = None) -> list[HeldMessage]:
        """The held messages, oldest first."""
        now = self._now()
        return [
            HeldMessage(
                self._name,
                repr(delivery),
                delivery.tries.failed,
                now - hold.since,
                None if hold.next_try_at is None else max(hold.next_try_at - now, 0.0),
                self._scheduler.queued_behind(delivery),
                hold.error_type,
                hold.error_message,
                hold.id(run),
            )
            for delivery, hold in islice(self._scheduler.holds.items(), limit)
        ]

    def snapshot(self, tally: Tally, run: str) -> ConsumerState:
        """Everything that `status`, the console and the metrics show."""
        counts, controls, outages, holds = self._counts, self._controls, self._outages, self._scheduler.holds
        retries, gave_up = tally.retries[self._name], tally.gave_up[self._name]
        outage = Paused(outages.reason, outages.time_paused.current, max(outages.next_probe_at - self._now(), 0.0))
        return ConsumerState(
            self._name,
            Paused(controls.paused, controls.time_paused.current) if controls.paused else None,
            outage if outages.down else None,
            {"operator": controls.time_paused.total, "outage": outages.time_paused.total},
            counts.begun,
            {
                "succeeded": counts.succeeded,
                "skipped": counts.skipped,
                "ignored": gave_up["ignored"],
                "invalid": gave_up["invalid"],
                "dead_lettered": gave_up["error"],
            },
            {how: retries[how] for how in ("in_place", "later", "free", "refused")},
            counts.in_flight,
            self._look_ahead.count,
            self._look_ahead.size,
            len(holds),
            sum(delivery.lane is not None for delivery in holds),
            self.held(run, HELD_SHOWN),
        )
