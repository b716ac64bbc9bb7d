"""What an engine is holding, for people to read."""

from msgspec import Struct

from redrive.engine.engine import Engine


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


def held_messages(engine: Engine, now: float) -> list[HeldMessage]:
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
        )
        for delivery, hold in engine.recovery.holds.items()
    ]
