"""Ends a parked lane's wait: when its dead letter is released, when `park_for` runs out, or when it is due."""

import asyncio
from collections.abc import Callable

from redrive.brokers.shared.audit import Release
from redrive.brokers.shared.parking.formats import Blocker
from redrive.brokers.shared.parking.lane import ParkedLane
from redrive.brokers.shared.parking.lot import Lot


class Waits:
    """The lanes that may not run yet, by what they wait for. `on_expiry` hears when `park_for` runs out."""

    def __init__(self, park_for: float | None, wall: Callable[[], float], on_expiry: Callable[[Blocker], None]) -> None:
        self._park_for = park_for
        self._wall = wall
        self._on_expiry = on_expiry
        self._by_hold: dict[str, dict[ParkedLane, Lot]] = {}
        self._timers: dict[ParkedLane, asyncio.TimerHandle] = {}

    def add(self, lot: Lot, lane: ParkedLane, until: float | None = None) -> None:
        """Call when a lane has been given its `blocker` or its `due` time. `until` takes the place of that time."""
        until = until or lane.due or None
        if lane.blocker:
            self._by_hold.setdefault(lane.blocker.hold_id, {})[lane] = lot
            until = None if self._park_for is None else lane.blocker.since + self._park_for
        if until is not None:
            wait = max(until - self._wall(), 0)
            self._timers[lane] = asyncio.get_running_loop().call_later(wait, self._time_out, lot, lane)

    def released(self, position: int, release: Release) -> None:
        """Frees the lanes that an entry of the audit log names."""
        for hold_id in filter(self._by_hold.__contains__, release.hold_ids):
            for lane, lot in list(self._by_hold[hold_id].items()):
                if lane.blocker and lane.blocker.is_freed_by(position, release.at):
                    self.end(lot, lane)

    def end(self, lot: Lot, lane: ParkedLane) -> None:
        """Lets the lane run."""
        self.remove(lane)
        lane.blocker, lane.due = None, 0.0
        lot.touch(lane)

    def remove(self, lane: ParkedLane) -> None:
        """Forgets the lane, and leaves it as it is."""
        if timer := self._timers.pop(lane, None):
            timer.cancel()
        if lane.blocker:
            del self._by_hold[lane.blocker.hold_id][lane]
            if not self._by_hold[lane.blocker.hold_id]:
                del self._by_hold[lane.blocker.hold_id]

    def close(self) -> None:
        """Stops the timers."""
        for timer in self._timers.values():
            timer.cancel()

    def _time_out(self, lot: Lot, lane: ParkedLane) -> None:
        if lane.blocker:
            self._on_expiry(lane.blocker)
        self.end(lot, lane)
