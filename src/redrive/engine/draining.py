"""Ends the work of shards that are given up, in a shutdown or a rebalance. No try is spent."""

import asyncio
from collections.abc import Callable

from redrive.brokers.records import Delivery
from redrive.engine.handoffs import HandOffs
from redrive.engine.timers import poll_interval
from redrive.engine.workers import Workers

# For cancelled handlers to clean up. Copies that are on their way get half of it, beyond the grace period.
TIME_TO_UNWIND = 2.0


async def drain(
    workers: Workers, handoffs: HandOffs, is_chosen: Callable[[Delivery], bool], grace: float, limit: float
) -> None:
    """Cancels the work on the chosen messages after `grace`, and waits for it up to `limit`."""
    now = asyncio.get_running_loop().time
    began = now()
    while (waited := now() - began) < limit:
        running = [each for each in workers.running() if any(map(is_chosen, each.deliveries)) and not each.stuck]
        if waited >= grace:
            for attempt in running:
                attempt.interrupt("drain")
        forwarding = handoffs.cancel(is_chosen, in_flight_too=waited >= grace + TIME_TO_UNWIND / 2)
        if not (running or forwarding):
            return
        await asyncio.sleep(poll_interval(waited))
