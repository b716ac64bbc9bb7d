"""A read-only view of a guard, for `explain`, metrics and the console."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from redrive.guard.parts.bulkhead import Bulkhead
from redrive.guard.parts.circuit import State
from redrive.guard.settings import Settings

_SUMMED_WAITS = 10_000


@dataclass(frozen=True, slots=True)
class GuardSnapshot:
    """A guard's settings, state and counts at one moment.

    `counts` are totals since the guard was made. Each try adds to one outcome; "retry" and "fallback" are counted
    besides.
    """

    name: str
    settings: Settings
    # The circuit's state, or `None` if the guard has no breaker.
    state: State | None
    counts: Mapping[str, int]
    # The calls in its bulkhead, which other guards may share.
    running: int
    queued: int
    # The names of its tenants' guards whose circuits are open or half open.
    open_tenants: tuple[str, ...] = ()

    @property
    def most_tries(self) -> float:
        """How often one call may reach the dependency; infinite under `Retry(None)`."""
        retry = self.settings.retry
        return 1 if retry is None else math.inf if retry.n is None else retry.n + 1

    @property
    def longest_wait(self) -> float:
        """The most that one call can wait between its tries, unless Retry-After asks for more."""
        retry = self.settings.retry
        if retry is None or retry.n is None:
            return math.inf if retry else 0.0
        summed = min(retry.n, _SUMMED_WAITS)
        waits = sum(retry.backoff.jittered(number + 1, 1) for number in range(summed))
        return waits + (retry.n - summed) * retry.backoff.jittered(max(retry.n, 1), 1)

    @property
    def longest_call(self) -> float:
        """The longest that one call can take if every try queues and times out. It is infinite with no time-out."""
        timeout, concurrency = self.settings.timeout, self.settings.concurrency
        if timeout is None or self.most_tries == math.inf:
            return math.inf
        queues = concurrency.queue if isinstance(concurrency, Bulkhead) else concurrency and self.settings.queue
        return self.most_tries * timeout * (2 if queues else 1) + self.longest_wait
