"""What an engine is doing and holding, for people and metrics to read. Nothing here is on a message's path."""

from itertools import islice

from msgspec import Struct

from redrive.engine.engine import Engine
from redrive.telemetry.tally import Tally

HELD_SHOWN = 50


class HeldMessage(Struct, frozen=True):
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


def held_messages(engine: Engine, now: float, run: str = "", limit: int | None = None) -> list[HeldMessage]:
    return [
        HeldMessage(
            engine.consumer.name,
            repr(delivery),
            delivery.tries.failed,
            now - hold.since,
            None if hold.next_try_at is None else max(hold.next_try_at - now, 0.0),
            engine.lanes.queued_behind(delivery),
            hold.error_type,
            hold.error_message,
            hold.id(run),
        )
        for delivery, hold in islice(engine.recovery.holds.items(), limit)
    ]


def consumer_state(engine: Engine, tally: Tally, now: float, run: str) -> ConsumerState:
    name, controls, outages, holds = engine.consumer.name, engine.controls, engine.outages, engine.recovery.holds
    retries, gave_up = tally.retries[name], tally.gave_up[name]
    outage = Paused(outages.reason, engine.time_probing.current, max(outages.next_probe_at - now, 0.0))
    return ConsumerState(
        name,
        Paused(controls.paused, controls.time_paused.current) if controls.paused else None,
        outage if outages.down else None,
        {"operator": controls.time_paused.total, "outage": engine.time_probing.total},
        engine.begun,
        {
            "succeeded": engine.succeeded,
            "skipped": engine.skipped,
            "ignored": gave_up["ignored"],
            "invalid": gave_up["invalid"],
            "dead_lettered": gave_up["error"],
        },
        {how: retries[how] for how in ("in_place", "later", "free", "refused")},
        engine.in_flight,
        engine.look_ahead.count,
        engine.look_ahead.size,
        len(holds),
        sum(delivery.lane is not None for delivery in holds),
        held_messages(engine, now, run, HELD_SHOWN),
    )
