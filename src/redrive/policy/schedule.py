"""A rule's schedule: its tries, the waits between them and where the message ends. Waits are without jitter."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from redrive.policy.backoff import Backoff
from redrive.policy.rule import Rule
from redrive.policy.steps import DeadLetter, Ending, Retry, RetryLater

# A step's tries are listed one by one up to here, or until its wait stops growing with more than a few to come.
_LISTED = 40
_FEW = 5


@dataclass(frozen=True, slots=True)
class Stage:
    """One line of a schedule: tries `first` to `last` of a message.

    `last` is `None` if they never end. `wait` comes before `first`.
    """

    first: int
    last: int | None
    step: Retry | RetryLater
    wait: float
    last_wait: float
    # All the waiting up to try `last`.
    total: float


@dataclass(frozen=True, slots=True)
class Schedule:
    """Everything that follows a message's first try. A ladder that never gives up has no `ending`."""

    stages: tuple[Stage, ...]
    ending: Ending | None

    @property
    def tries(self) -> int | None:
        """The number of tries in all, or `None` if they never end."""
        return self.stages[-1].last if self.stages else 1

    @property
    def total(self) -> float:
        """The sum of all the waits, in seconds."""
        return self.stages[-1].total if self.stages else 0.0


def schedule(rule: Rule) -> Schedule:
    """Works out a rule's schedule."""
    stages: list[Stage] = []
    tries, waited = 1, 0.0
    for step in rule.steps:
        if isinstance(step, Ending):
            return Schedule(tuple(stages), step)
        if isinstance(step, Retry | RetryLater):
            stages += _stages(step, tries, waited)
            if step.n is None:
                return Schedule(tuple(stages), None)
            tries, waited = tries + step.n, waited + total_wait(step.backoff, step.n)
    return Schedule(tuple(stages), DeadLetter())


def total_wait(backoff: Backoff, retries: int) -> float:
    """The sum of the first `retries` waits, in time that does not grow with their number."""
    if not retries:
        return 0.0
    last = backoff.delay(retries)
    growing = bisect_left(range(1, retries), last, key=backoff.delay)
    series = backoff.initial * (backoff.factor**growing - 1) / (backoff.factor - 1) if growing else 0.0
    return series + last * (retries - growing)


def _stages(step: Retry | RetryLater, tries: int, waited: float) -> Iterator[Stage]:
    backoff, retries = step.backoff, step.n
    last_wait = backoff.delay(2**62 if retries is None else max(retries, 1))
    for number in range(1, _LISTED + 2):
        if retries is not None and number > retries:
            return
        wait = backoff.delay(number)
        if number > _LISTED or (wait == last_wait and (retries is None or retries - number >= _FEW)):
            last, total = (None, math.inf) if retries is None else (tries + retries, total_wait(backoff, retries))
            yield Stage(tries + number, last, step, wait, last_wait, waited + total)
            return
        yield Stage(tries + number, tries + number, step, wait, wait, waited + total_wait(backoff, number))
