"""Compares what was published with what the handlers did and what is among the dead letters. No I/O."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import mean, median

from tools.chaos.messages import is_healthy, key_of

CLEAN_STOP = "clean stop"


@dataclass(frozen=True)
class Fault:
    """One fault that struck, with the process ids of the workers that it was aimed at."""

    kind: str
    # How many successes there had been when it struck.
    at: int
    victims: Collection[int] = ()


@dataclass
class Letters:
    """The messages that have been dead letters, and those for which an operator gave up their key's order."""

    # The most copies of each that were there at once.
    seen: Counter[int] = field(default_factory=Counter)
    discarded: set[int] = field(default_factory=set)
    released: set[int] = field(default_factory=set)

    @property
    def given_up(self) -> set[int]:
        """The messages that may be handled out of their key's order."""
        return self.discarded | self.released


@dataclass
class Ledger:
    """The count of what became of a run's messages."""

    published: int
    handled: int = 0
    dead_lettered: int = 0
    discarded: int = 0
    released: int = 0
    lost: int = 0
    reordered: int = 0
    wrongly_dead_lettered: int = 0
    duplicated: int = 0
    duplicate_letters: int = 0
    # Duplicates after a clean stop, or before anything had happened.
    needless_duplicates: int = 0
    # For each kind of fault, the duplicates of each time that it struck.
    duplicates_by_fault: dict[str, list[int]] = field(default_factory=dict)
    # Why the run could not finish.
    trouble: str = ""

    @property
    def balances(self) -> bool:
        """Whether the run finished and kept every promise."""
        wrongs = (self.lost, self.reordered, self.wrongly_dead_lettered, self.needless_duplicates, self.trouble)
        return not any(wrongs)

    def __str__(self) -> str:
        counts = {name: value for name, value in vars(self).items() if isinstance(value, int)}
        lines = [f"  {name.replace('_', ' '):<24}{count:>10,}" for name, count in counts.items()]
        lines.append(f"\n  {'duplicates for each':<24}{'times':>10}{'median':>10}{'mean':>10}{'most':>10}")
        for kind, each in sorted(self.duplicates_by_fault.items()):
            lines.append(f"  {kind:<24}{len(each):>10,}{median(each):>10,.0f}{mean(each):>10,.0f}{max(each):>10,}")
        verdict = "The ledger balances." if self.balances else f"The ledger does NOT balance. {self.trouble}"
        return "\n".join([*lines, "", verdict.rstrip()])


def reckon(published: int, successes: Sequence[tuple[int, int]], letters: Letters, faults: Sequence[Fault]) -> Ledger:
    """Messages 0 to `published` - 1 were confirmed, and no letter is left. A success is a process and a message."""
    ledger = Ledger(published)
    latest: dict[int, int] = {}
    highest: dict[int, int] = defaultdict(int)
    blamed: Counter[int] = Counter()
    given_up = letters.given_up
    starts = [fault.at for fault in faults]
    for place, (_, number) in enumerate(successes):
        if (before := latest.get(number)) is None:
            ledger.reordered += number < highest[key_of(number)] and number not in given_up
            highest[key_of(number)] = max(highest[key_of(number)], number)
        else:
            # The fault that has since struck the process which handled it before, or else the latest fault.
            since = range(bisect_right(starts, before), bisect_right(starts, place))
            struck = (index for index in since if successes[before][0] in faults[index].victims)
            blamed[next(struck, since.stop - 1)] += 1
        latest[number] = place
    dead = letters.seen
    ledger.handled, ledger.dead_lettered = len(latest), len(dead)
    ledger.discarded, ledger.released = len(letters.discarded), len(letters.released)
    ledger.lost = sum(number not in latest and number not in letters.discarded for number in range(published))
    ledger.wrongly_dead_lettered = sum(map(is_healthy, dead))
    ledger.duplicated, ledger.duplicate_letters = blamed.total(), dead.total() - len(dead)
    for index, fault in enumerate(faults):
        ledger.duplicates_by_fault.setdefault(fault.kind, []).append(blamed[index])
    ledger.needless_duplicates = blamed[-1] + sum(ledger.duplicates_by_fault.get(CLEAN_STOP, ()))
    return ledger
