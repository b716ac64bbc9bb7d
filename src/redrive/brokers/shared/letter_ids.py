"""Finds dead letters by id, on brokers where an id is a partition's or queue's name followed by a position in it."""

from collections import defaultdict
from collections.abc import Collection

# No position has more digits than this, and Python refuses to convert very long numbers.
_MOST_DIGITS = 19


class IdRanges:
    """The positions that some dead letters' ids name, grouped by partition or queue. `None` stands for all letters."""

    def __init__(self, ids: Collection[str] | None, separator: str) -> None:
        self._everywhere = ids is None
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        for letter_id in ids or ():
            place, _, position = letter_id.rpartition(separator)
            if position.isdecimal() and len(position) <= _MOST_DIGITS:
                self._positions[place].append(int(position))

    def narrow(self, place: str, span: range) -> range:
        """Returns the smallest part of `span` that holds all the wanted letters in that partition or queue."""
        if self._everywhere:
            return span
        wanted = [position for position in self._positions[place] if position in span]
        return range(min(wanted), max(wanted) + 1) if wanted else range(0)
