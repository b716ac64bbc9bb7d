"""Which entry of a lot's log has each live value, and which entries can be acknowledged. No I/O."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec import Struct

from redrive.brokers.rabbitmq.wire.spill import Spilled

# Each entry counts as this many bytes more than it has, so that many small ones are merged too.
_ENTRY_COST = 4096
_TOLERATED_WASTE = 2**20
_COMPACTION_STEP = 4 * 2**20


class HeldEntry(Struct, gc=False, eq=False):
    """An entry that has been delivered and not acknowledged."""

    tag: int
    number: int
    body: Spilled
    # It has gone back to the queue several times, and a policy may have set a low delivery limit.
    needs_renewal: bool
    # How many of its values are neither deleted nor repeated in a later entry.
    live: int = 0


class LogIndex:
    """The entries that are held. They leave oldest first, so a delete never leaves before the put that it cancels."""

    def __init__(self) -> None:
        # By name, the entry that has the value, and the bytes that it takes there.
        self.places: dict[bytes, tuple[HeldEntry, int]] = {}
        self.entries: deque[HeldEntry] = deque()
        self.to_renew = 0
        self._live_size = self._held_size = 0

    def append(self, entry: HeldEntry, sizes: Mapping[bytes, int], deletes: Iterable[bytes]) -> None:
        """Applies an entry. `sizes` has the names that it puts."""
        self.remove(sizes)
        self.places.update({name: (entry, size) for name, size in sizes.items()})
        entry.live = len(sizes)
        self._live_size += sum(sizes.values())
        self.remove(deletes)
        self.entries.append(entry)
        self._held_size += entry.body.length + _ENTRY_COST
        self.to_renew += entry.needs_renewal

    def remove(self, names: Iterable[bytes]) -> None:
        """Forgets those of the names that it has."""
        for name in names:
            if place := self.places.pop(name, None):
                place[0].live -= 1
                self._live_size -= place[1]

    def pop_dead(self) -> list[HeldEntry]:
        """Removes the oldest entries that have no live value. The newest stays, to wake the lot's next owner."""
        dead = []
        while len(self.entries) > 1 and not self.entries[0].live:
            dead.append(entry := self.entries.popleft())
            self._held_size -= entry.body.length + _ENTRY_COST
            self.to_renew -= entry.needs_renewal
        return dead

    def to_compact(self) -> list[HeldEntry]:
        """The oldest entries, if their live values should be copied to the end of the log so that they can go."""
        if not self.to_renew and self._held_size <= 2 * self._live_size + _TOLERATED_WASTE:
            return []
        oldest, size = [], 0
        for entry in islice(self.entries, len(self.entries) - 1):
            if size > _COMPACTION_STEP:
                break
            oldest.append(entry)
            size += entry.body.length + _ENTRY_COST
        return oldest
