"""A batch, or what is left of one, and the ways to divide it. No I/O."""

import math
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
    # Later messages of a part that has one lane. If it succeeds, they follow in parts of its size.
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


def divide(part: Part, count: int) -> list[Part]:
    """Makes up to `count` parts, between lanes while there are several, since those can run at once.

    The part's own `after` is left out.
    """
    messages = part.messages
    if part.head_count == 1:
        size = math.ceil(len(messages) / count)
        return [Part(messages[:size], 1, messages[size:], True)]
    size = math.ceil(part.head_count / count)
    pieces = [slice(start, start + size) for start in range(0, part.head_count, size)]
    if part.head_count == len(messages):
        return [Part(heads := messages[piece], len(heads), (), True) for piece in pieces]
    runs = part.runs()
    return [part_of(runs[piece], is_split=True) for piece in pieces]


def cut_before(runs: Iterable[Run], is_cut: Callable[[Delivery], bool]) -> Iterable[tuple[Run, Run]]:
    """Yields each run's messages before the first that `is_cut`, and the rest from that one on."""
    for run in runs:
        place = next((place for place, delivery in enumerate(run) if is_cut(delivery)), len(run))
        yield run[:place], run[place:]
