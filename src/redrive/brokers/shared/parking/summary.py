"""What is parked for a consumer, as anyone can read it from the broker. No I/O."""

import math
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field

from msgspec import Struct

from redrive.brokers.shared.audit import Release
from redrive.brokers.shared.parking.formats import Blocker, Chunk, decode_key
from redrive.brokers.shared.parking.lane import ParkedLane, restore_lanes

_RECORDS_A_SLICE = 200


class BlockedLane(Struct, array_like=True, gc=False):
    """What a reader needs to know of a `ParkedLane` that waits behind a dead letter."""

    id: bytes
    blocker: Blocker
    chunks: list[Chunk]
    done: int
    count: int

    @property
    def since(self) -> float:
        """The epoch time at which it began to wait."""
        return self.blocker.since


Blocked = MutableMapping[str, list[BlockedLane]]


@dataclass(slots=True)
class ParkingSummary:
    """A consumer's lanes, on all shards."""

    # The lanes that wait behind a dead letter, by its hold's id. It may be on disk, so no list is changed in place.
    blocked: Blocked = field(default_factory=dict)
    # Messages that will come back by themselves: the overflow from memory, and those of keys that have been freed.
    returning: int = 0

    @property
    def parked(self) -> int:
        """How many messages wait behind dead letters."""
        return sum(lane.count for lanes in self.blocked.values() for lane in lanes)

    def behind(self, hold_id: str) -> int | None:
        """How many messages wait behind that letter, or `None` if it holds no key."""
        return sum(lane.count for lane in lanes) if (lanes := self.blocked.get(hold_id)) else None

    def add(self, lanes: Iterable[ParkedLane], *, expired_at: float = -math.inf) -> None:
        """Counts these lanes. `park_for` has run out for a key that was blocked by the epoch time `expired_at`."""
        for lane in lanes:
            if lane.blocker and lane.blocker.since > expired_at:
                self._block(BlockedLane(lane.id, lane.blocker, lane.chunks, lane.done, lane.count))
            else:
                self.returning += lane.count

    def free(self, releases: Iterable[tuple[int, Release]]) -> None:
        """Counts the keys that these entries of the audit log free as free, even if their owners have yet to hear."""
        for position, release in releases:
            for hold_id in release.hold_ids:
                for lane in self.blocked.pop(hold_id, ()):
                    if lane.blocker.is_freed_by(position, release.at):
                        self.returning += lane.count
                    else:
                        self._block(lane)

    def _block(self, lane: BlockedLane) -> None:
        self.blocked[lane.blocker.hold_id] = [*self.blocked.get(lane.blocker.hold_id, ()), lane]


def lanes_in_slices(keys: Collection[bytes]) -> Iterator[Collection[ParkedLane]]:
    """Yields the lanes of a lot's keys some at a time, since a lane takes many times the memory of its keys."""
    slices: list[list[bytes]] = [[] for _ in range(len(keys) // _RECORDS_A_SLICE + 1)]
    for key in keys:
        if record := decode_key(key):
            slices[hash(record.lane) % len(slices)].append(key)
    for some in slices:
        yield restore_lanes(some)[0].values()
