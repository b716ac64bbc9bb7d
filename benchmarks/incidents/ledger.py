"""Sets what the dependency saw beside what the broker still holds. No I/O."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from benchmarks.incidents.dependency import Dependency


@dataclass(frozen=True)
class Ledger:
    """What became of one run's messages. docs/peers.md defines each figure."""

    handled: int
    lost: int
    healthy_dead: int
    bad_dead: int
    waiting: int
    held: int
    out_of_order: int
    duplicates: int
    delay: float | None
    failed_calls: int
    restarts: int


def reckon(
    dependency: Dependency, published: Mapping[int, float], ended: float, dead: Set[int], kept: Set[int], restarts: int
) -> Ledger:
    """Counts each message once: as handled, or else dead-lettered, or else kept by the broker, or else lost."""
    incident, handled = dependency.incident, dependency.handled
    unhandled = published.keys() - handled.keys()
    dead, kept = unhandled & dead, unhandled & kept - dead
    due = _due_times(dependency, published)
    waiting = {number for number in kept if due[number] < math.inf}
    delays = sorted(
        max(handled.get(number, ended) - due[number], 0) for number in (*handled, *waiting) if due[number] < math.inf
    )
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
        delay=round(delays[math.ceil(len(delays) * 0.99) - 1], 1) if delays else None,
        failed_calls=dependency.failed_calls,
        restarts=restarts,
    )


def _due_times(dependency: Dependency, published: Mapping[int, float]) -> dict[int, float]:
    """Returns when each message could first have succeeded in its key's order, which is never behind a bad one."""
    due: dict[int, float] = {}
    by_key: dict[int, float] = {}
    for number in sorted(published):
        key = dependency.incident.key(number)
        due[number] = by_key[key] = max(published[number], dependency.possible_from(number), by_key.get(key, 0))
    return due


def _count_out_of_order(dependency: Dependency) -> int:
    highest: dict[int, int] = {}
    count = 0
    for number in dependency.handled:
        key = dependency.incident.key(number)
        highest[key] = max(highest.get(key, 0), number)
        count += number < highest[key]
    return count
