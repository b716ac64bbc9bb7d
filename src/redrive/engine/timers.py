"""Any number of waiting deliveries on one timer."""

import asyncio
import heapq
import itertools
from collections.abc import Callable

from redrive.brokers.records import Delivery

# An event loop may round a wait down; asking again for less than this would spin.
RESOLUTION = 0.001
# A loop also runs timers that are a hair short of due.
SLACK = 1e-6


def poll_interval(waited: float) -> float:
    """Returns the pause before the next poll, so that short waits end promptly and long ones cost little."""
    return min(max(waited / 10, RESOLUTION), 0.05)


class Timers:
    """Deliveries that wait for a time. `on_due` is given them in batches, earliest first."""

    def __init__(self, now: Callable[[], float], on_due: Callable[[list[Delivery]], None]) -> None:
        self._now = now
        self._on_due = on_due
        self._heap: list[tuple[float, int, Delivery]] = []
        # The number of each delivery's entry. An entry that is not listed here has been cancelled.
        self._numbers: dict[Delivery, int] = {}
        self._next_number = itertools.count().__next__
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, delivery: Delivery, wait: float) -> None:
        """Makes the delivery due in `wait` seconds."""
        number = self._numbers[delivery] = self._next_number()
        heapq.heappush(self._heap, (self._now() + wait, number, delivery))
        if self._heap[0][1] == number:
            self._arm()

    def cancel(self, delivery: Delivery) -> bool:
        """Takes one delivery out, and returns whether it was waiting."""
        was_waiting = self._numbers.pop(delivery, None) is not None
        if len(self._heap) > 2 * len(self._numbers):
            self._drop_cancelled()
        return was_waiting

    def remove(self, unwanted: Callable[[Delivery], bool]) -> list[Delivery]:
        """Takes those deliveries out, and returns them."""
        removed = list(filter(unwanted, self._numbers))
        for delivery in removed:
            del self._numbers[delivery]
        self._drop_cancelled()
        return removed

    def _drop_cancelled(self) -> None:
        self._heap = [entry for entry in self._heap if self._numbers.get(entry[2]) == entry[1]]
        heapq.heapify(self._heap)
        self._arm()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if self._heap:
            wait = max(self._heap[0][0] - self._now(), RESOLUTION)
            self._timer = asyncio.get_running_loop().call_later(wait, self._fire)

    def _fire(self) -> None:
        now, due = self._now() + SLACK, []
        while self._heap and self._heap[0][0] <= now:
            _, number, delivery = heapq.heappop(self._heap)
            if self._numbers.get(delivery) == number:
                del self._numbers[delivery]
                due.append(delivery)
        self._arm()
        self._on_due(due)


async def wait_while(condition: Callable[[], bool], limit: float = float("inf")) -> None:
    """Polls until the condition is false, or `limit` seconds have passed."""
    now = asyncio.get_running_loop().time
    began = now()
    while condition() and now() - began < limit:
        await asyncio.sleep(poll_interval(now() - began))
