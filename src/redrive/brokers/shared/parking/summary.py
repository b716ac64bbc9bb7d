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

    def free(self, releases: Iterable[tuple[int, Release]]) -> None:
        """Counts the keys that these entries of the audit log free as free, even if their owners have yet to hear."""
        for position, release in releases:
            for hold_id in filter(self.blocked.__contains__, release.hold_ids):
                for lane in self.blocked.pop(hold_id):
                    if lane.blocker and lane.blocker.is_freed_by(position, release.at):
                        self.returning += lane.count
                    else:
                        self.blocked.setdefault(hold_id, []).append(lane)


def summarise(lots: Iterable[Iterable[bytes]], *, expired_at: float = -math.inf) -> ParkingSummary:
    """From each lot's keys. `park_for` has run out for a key that was blocked by the epoch time `expired_at`."""
    summary = ParkingSummary()
    for keys in lots:
        for lane in restore_lanes(keys)[0].values():
            if lane.blocker and lane.blocker.since > expired_at:
                summary.blocked.setdefault(lane.blocker.hold_id, []).append(lane)
            else:
                summary.returning += lane.count
    return summary
