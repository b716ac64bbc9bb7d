"""Finds dead letters by id, on brokers where an id is a partition's or queue's name followed by a position in it."""

from collections.abc import Collection

# No position has more digits than this, and Python refuses to convert very long numbers.
_MOST_DIGITS = 19


class IdRanges:
    """The span of positions that some dead letters' ids name in each partition or queue. `None` means all letters."""

    def __init__(self, ids: Collection[str] | None, separator: str) -> None:
        self._everywhere = ids is None
        self._bounds: dict[str, tuple[int, int]] = {}
        for letter_id in ids or ():
            place, _, position = letter_id.rpartition(separator)
            if position.isdecimal() and len(position) <= _MOST_DIGITS:
                number = int(position)
                first, last = self._bounds.get(place, (number, number))
                self._bounds[place] = min(first, number), max(last, number)

    def narrow(self, place: str, span: range) -> range:
        """Returns the part of `span` from the first to the last of the wanted letters in that partition or queue."""
        if self._everywhere:
            return span
        first, last = self._bounds.get(place, (0, -1))
        return range(max(first, span.start), min(last + 1, span.stop)) or range(0)
