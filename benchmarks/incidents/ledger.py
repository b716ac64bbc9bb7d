"""Sets what the dependency saw beside what the broker still holds. No I/O."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from benchmarks.incidents.dependency import Dependency


@dataclass(frozen=True)
class Ledger:
    """What became of one run's messages. docs/explanation/peers.md defines each figure."""

    handled: int
    lost: int
    healthy_dead: int
    bad_dead: int
    waiting: int
    held: int
    out_of_order: int
    duplicates: int
    delay: float | None
    recovery: float | None
    failed_calls: int
    restarts: int


def reckon(
    dependency: Dependency, published: Mapping[int, float], ended: float, dead: Set[int], kept: Set[int], restarts: int
) -> Ledger:
    """Counts each message once: as handled, or else dead-lettered, or else kept by the broker, or else lost."""
    incident, handled = dependency.incident, dependency.handled
    unhandled = published.keys() - handled.keys()
    dead, kept = unhandled & dead, unhandled & kept - dead
    cleared = _when_cleared(dependency)
    waiting = {number for number in kept if cleared[number] < math.inf}
    delays = {
        number: max(handled.get(number, ended) - max(published[number], cleared[number]), 0)
        for number in (*handled, *waiting)
        if cleared[number] < math.inf
    }
    bad_dead = sum(map(incident.is_bad, dead))
    return Ledger(
        handled=len(handled),
        lost=len(unhandled - dead - kept),
        healthy_dead=len(dead) - bad_dead,
        bad_dead=bad_dead,
        waiting=len(waiting),
        held=len(kept - waiting),
        out_of_order=_count_out_of_order(dependency),
        duplicates=dependency.duplicates,
        delay=_p99([delay for number, delay in delays.items() if not cleared[number]]),
        recovery=_p99([delay for number, delay in delays.items() if cleared[number]]),
        failed_calls=dependency.failed_calls,
        restarts=restarts,
    )


def _when_cleared(dependency: Dependency) -> list[float]:
    """Returns when the faults of each message, and of those before it in its key, ended. It is 0 if there were none."""
    cleared: list[float] = []
    by_key: dict[int, float] = {}
    for number in range(dependency.incident.messages):
        key = dependency.incident.key(number)
        by_key[key] = max(dependency.possible_from(number), by_key.get(key, 0))
        cleared.append(by_key[key])
    return cleared


def _p99(seconds: list[float]) -> float | None:
    return round(sorted(seconds)[math.ceil(len(seconds) * 0.99) - 1], 1) if seconds else None


def _count_out_of_order(dependency: Dependency) -> int:
    highest: dict[int, int] = {}
    count = 0
    for number in dependency.handled:
        key = dependency.incident.key(number)
        highest[key] = max(highest.get(key, 0), number)
        count += number < highest[key]
    return count
