"""What is parked for a consumer, as anyone can read it from the broker. No I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from redrive.brokers.shared.audit import Release
from redrive.brokers.shared.parking.lane import ParkedLane, restore_lanes


@dataclass(slots=True)
class ParkingSummary:
    """A consumer's lanes, on all shards."""

    # The lanes that wait behind a dead letter, by its hold's id.
    blocked: dict[str, list[ParkedLane]] = field(default_factory=dict)
    # Messages that will come back by themselves: the overflow from memory, and those of keys that have been freed.
    returning: int = 0

    @property
    def parked(self) -> int:
        """How many messages wait behind dead letters."""
        return sum(lane.count for lanes in self.blocked.values() for lane in lanes)

    def behind(self, hold_id: str) -> int | None:
        """How many messages wait behind that letter, or `None` if it holds no key."""
        return sum(lane.count for lane in lanes) if (lanes := self.blocked.get(hold_id)) else None


def summarise(
    lots: Iterable[Iterable[bytes]], releases: Iterable[tuple[int, Release]], *, expired_at: float = -math.inf
) -> ParkingSummary:
    """From each lot's keys. A key that has been freed counts as such, even if its owner has yet to hear.

    So does one whose `park_for` has run out, because it was blocked no later than the epoch time `expired_at`.
    """
    latest = {hold_id: (position, release.at) for position, release in releases for hold_id in release.hold_ids}
    summary = ParkingSummary()
    for keys in lots:
        for lane in restore_lanes(keys)[0].values():
            blocker = lane.blocker
            if (
                blocker
                and blocker.since > expired_at
                and not blocker.is_freed_by(*latest.get(blocker.hold_id, (0, 0.0)))
            ):
                summary.blocked.setdefault(blocker.hold_id, []).append(lane)
            else:
                summary.returning += lane.count
    return summary
