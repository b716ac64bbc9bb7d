"""A batch, or what is left of one, and the ways to divide it. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from redrive.brokers.records import Delivery

# The head of a lane, and then the messages behind it that go with it.
Run = list[Delivery]


class Part(NamedTuple):
    """Messages for one call of the handler. Their lanes are theirs alone until the part ends."""

    # The heads come first, and each lane's messages are in order.
    messages: list[Delivery]
    head_count: int
    # Later messages of a part that has one lane. They are the next part if this one succeeds.
    after: Sequence[Delivery] = ()
    # Whether it comes from splitting a batch that failed.
    is_split: bool = False

    @property
    def heads(self) -> list[Delivery]:
        """The first message of each lane."""
        return self.messages[: self.head_count]

    @property
    def followers(self) -> list[Delivery]:
        """All but the heads."""
        return [*self.messages[self.head_count :], *self.after]

    def runs(self) -> list[Run]:
        """The messages of each lane. One that has no lane is a run by itself."""
        if self.head_count == len(self.messages):
            return [[head] for head in self.messages]
        runs: dict[Hashable, Run] = {}
        for delivery in self.messages:
            runs.setdefault(delivery if delivery.lane is None else delivery.lane, []).append(delivery)
        return list(runs.values())


def part_of(runs: Sequence[Run], *, is_split: bool = False) -> Part:
    """Joins whole runs."""
    followers = chain.from_iterable(run[1:] for run in runs if len(run) > 1)
    return Part([*(run[0] for run in runs), *followers], len(runs), (), is_split)


def halve(part: Part) -> list[Part]:
    """Splits between lanes while there are several, since such halves can run at once. `after` is left out."""
    middle = len(part.messages) // 2
    if part.head_count == 1:
        return [Part(part.messages[:middle], 1, part.messages[middle:], True)]
    if part.head_count == len(part.messages):
        return [Part(half, len(half), (), True) for half in (part.messages[:middle], part.messages[middle:])]
    runs = part.runs()
    return [part_of(half, is_split=True) for half in (runs[: len(runs) // 2], runs[len(runs) // 2 :])]


def cut_before(runs: Iterable[Run], is_cut: Callable[[Delivery], bool]) -> Iterable[tuple[Run, Run]]:
    """Yields each run's messages before the first that `is_cut`, and the rest from that one on."""
    for run in runs:
        place = next((place for place, delivery in enumerate(run) if is_cut(delivery)), len(run))
        yield run[:place], run[place:]
