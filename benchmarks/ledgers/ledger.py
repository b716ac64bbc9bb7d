"""Sets what the dependency saw beside what the broker still holds. No I/O."""

from collections.abc import Set
from dataclasses import dataclass

from benchmarks.ledgers.dependency import MESSAGES, Dependency
from tools.chaos import ledger as chaos


@dataclass(frozen=True)
class Ledger:
    handled: int
    healthy_lost: int
    bad_lost: int
    healthy_dead: int
    bad_dead: int
    stuck: int
    out_of_order: int
    duplicates: int
    bad_tries: int
    restarts: int


def reckon(dependency: Dependency, dead: Set[int], unsettled: Set[int], restarts: int) -> Ledger:
    """Each message is counted once: as handled, or else dead-lettered, or else stuck, or else lost."""
    history = chaos.reckon(MESSAGES, [(0, number) for number in dependency.successes], [], [])
    bad = set(filter(dependency.is_bad, range(MESSAGES)))
    unhandled = set(range(MESSAGES)) - set(dependency.successes)
    lost = unhandled - dead - unsettled
    return Ledger(
        handled=history.handled,
        healthy_lost=len(lost - bad),
        bad_lost=len(lost & bad),
        healthy_dead=len(unhandled & dead - bad),
        bad_dead=len(dead & bad),
        stuck=len(unhandled & unsettled - dead),
        out_of_order=history.reordered,
        duplicates=history.duplicated,
        bad_tries=max((dependency.tries[number] for number in bad), default=0),
        restarts=restarts,
    )
