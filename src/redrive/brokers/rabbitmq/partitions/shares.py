"""How many partitions one process should hold. No I/O."""

import math

# After this many looks in a row have found a free partition, some member is taken to be one that claims none.
_MOST_LOOKS_WITH_FREE = 20


class Share:
    """One process's share of the partitions, worked out again at each look at the group.

    A member that claims nothing, such as another program on the members' queue, would leave partitions unread for good.
    So it is left out of the count, until the group changes or someone asks for more.
    """

    def __init__(self, partitions: int) -> None:
        # The size of an even share, rounded down. A process with less has a shortfall.
        self.least = 0
        self._partitions = partitions
        self._members = 0
        self._idle_members = 0
        self._looks_with_free = 0

    def target(self, members: int, held: int, free: int, *, has_shortfall: bool) -> int:
        """How many partitions the process should hold next. `has_shortfall` says that any process has one."""
        if members != self._members or (has_shortfall and not free):
            self._members, self._idle_members = members, 0
        self._looks_with_free = self._looks_with_free + 1 if free else 0
        if self._looks_with_free >= _MOST_LOOKS_WITH_FREE:
            self._looks_with_free = 0
            self._idle_members += 1
        even = self._partitions / max(1, members - self._idle_members)
        self.least, most = math.floor(even), math.ceil(even)
        if held > most or not has_shortfall:
            return most
        # Free partitions are left to those who are short. A spare one is given up only when there are none.
        return max(self.least, held) if free else self.least
