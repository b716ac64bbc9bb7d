"""The harness's handlers with checks of the work done, and the ladder for peers that leave it to their users."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order
from benchmarks.harness.workloads import Handler, handler_for

# Tries that began after a later message of their key, or were overlapped by another.
OUT_OF_ORDER = "out_of_order"
# Bad messages that have had all their tries, and so must be dead letters.
GIVEN_UP = "given_up"
WAITS = (0.2, 0.4, 0.8)  # The default policy's, less its jitter.


def checks_of(job: Job) -> list[str]:
    return {"10ms": [OUT_OF_ORDER], "faulty": [OUT_OF_ORDER, GIVEN_UP]}.get(job["work"], [])


def checked_handler(job: Job, meter: Meter) -> Handler:
    handler = handler_for(job, meter)
    latest: dict[str, int] = {}
    bad_tries: Counter[int] = Counter()
    counts: Counter[str] = Counter()

    def count(check: str, more: int = 1) -> None:
        counts[check] += more
        if not meter.over:
            meter.note(check, counts[check])

    async def handle(order: Order) -> None:
        key, number = order.customer, order.number
        if latest.get(key, 0) > number:
            count(OUT_OF_ORDER)
        latest[key] = number
        try:
            await handler(order)
        except ValueError:
            bad_tries[number] += 1
            count(GIVEN_UP, bad_tries[number] == len(WAITS) + 1)
            raise
        finally:
            if latest[key] != number:
                count(OUT_OF_ORDER)

    for check in checks_of(job):
        count(check, 0)
    return handle if counts else handler


def with_ladder(handler: Handler, dead_letter: Callable[[Order], Awaitable[object]]) -> Handler:
    async def climb(order: Order) -> None:
        for wait in (*WAITS, None):
            try:
                await handler(order)
                return
            except Exception:
                await (asyncio.sleep(wait) if wait else dead_letter(order))

    return climb
