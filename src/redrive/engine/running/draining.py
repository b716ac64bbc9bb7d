"""Gives shards up, in a shutdown or a rebalance. Their work is finished or cancelled, and no try is spent."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from redrive.brokers.records import Delivery
from redrive.engine.timers import poll_interval
from redrive.engine.waiting.lanes import drop_disowned

if TYPE_CHECKING:
    from redrive.engine.engine import Engine

# For cancelled handlers to clean up. Copies that are on their way get half of it, beyond the grace period.
TIME_TO_UNWIND = 2.0


def drop_waiting(engine: "Engine") -> None:
    """Lets go of every message of a disowned shard that is not running or being handed off."""
    engine.forget(engine.lanes.drop_queued() + engine.intake.drop_disowned())
    backing_off = engine.recovery.retries.remove(_is_disowned)
    queues = (engine.urged, engine.lanes.ready, engine.outages.set_back)
    for head in [found for queue in queues for found in drop_disowned(queue)] + backing_off:
        engine.abandon(head)


async def end_work(engine: "Engine", now: Callable[[], float], grace: float | None, limit: float | None) -> None:
    """Cancels the work of disowned shards after `grace`, and waits for it up to `limit`."""
    began, handoffs = now(), engine.recovery.handoffs
    while True:
        running = [worker for worker in engine.workers.running() if _is_disowned(worker.delivery) and not worker.stuck]
        moving = [delivery for delivery in handoffs.tasks if _is_disowned(delivery)]
        waited = now() - began
        if not (running or moving) or (limit is not None and waited >= limit):
            return
        if grace is not None and waited >= grace:
            for worker in running:
                worker.interrupt("drain")
        for delivery in moving:
            if delivery in handoffs.backing_off or (grace is not None and waited >= grace + TIME_TO_UNWIND / 2):
                handoffs.tasks[delivery].cancel()
        await asyncio.sleep(poll_interval(waited))


def _is_disowned(delivery: Delivery) -> bool:
    return not delivery.shard.owned
