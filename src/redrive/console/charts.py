"""Turns heartbeats into the samples that the charts draw."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from redrive.control.logs import HEARTBEAT_INTERVAL, Heartbeat
from redrive.control.overview import most_urgent
from redrive.control.roster import SILENCE

_SPAN = 3600.0
# An answer to an order may follow a heartbeat closely, and a rate over so short a time would be a spike.
_SHORTEST_PERIOD = 1.0


class Point(Struct, array_like=True, gc=False):
    """One consumer's values in the charts at one time. Rates are for each second. `None` is unknown."""

    succeeded: float | None
    retries: float | None
    dead_letters: float | None
    lag: int | None
    state: str


class Sample(Struct):
    """Every consumer's `Point` at one epoch time."""

    at: float
    points: dict[str, Point]


class _Reading(NamedTuple):
    at: float
    beat: Heartbeat
    rates: dict[str, list[float]]


class Charts:
    """The last hour's samples. Each process is compared with itself, so that one which comes or goes makes no spike."""

    def __init__(self) -> None:
        self.samples: deque[Sample] = deque()
        self._readings: dict[str, _Reading] = {}

    def load(self, beats: Iterable[tuple[float, Heartbeat]]) -> None:
        """Makes the samples of the past from heartbeats, each of which comes after its epoch time."""
        due = None
        for at, beat in sorted(beats, key=lambda pair: pair[0]):
            if due is not None and at > due:
                self.sample(due, {})
                due = max(due + HEARTBEAT_INTERVAL, at - HEARTBEAT_INTERVAL)
            due = due or at + HEARTBEAT_INTERVAL
            self.hear(at, beat)
        if due is not None:
            self.sample(at, {})

    def hear(self, at: float, beat: Heartbeat) -> None:
        """Takes in a heartbeat that was written at that epoch time."""
        earlier = self._readings.get(beat.run)
        period = beat.uptime - earlier.beat.uptime if earlier else 0.0
        if beat.ended:
            self._readings.pop(beat.run, None)
        elif not earlier or period >= _SHORTEST_PERIOD:
            rates = {}
            for name, new in beat.totals.items():
                if old := earlier and earlier.beat.totals.get(name):
                    counts = (
                        new.succeeded - old.succeeded,
                        new.retries - old.retries,
                        new.dead_letters - old.dead_letters,
                    )
                    # A rate stands until the next heartbeat, and would show work going on in a pause.
                    rates[name] = [0.0 if new.state == "paused" else count / period for count in counts]
                    if new.state == "probing":
                        rates[name][0] = 0.0  # Any success would have ended the outage.
            self._readings[beat.run] = _Reading(at, beat, rates)

    def sample(self, at: float, known: dict[str, tuple[int | None, str]]) -> None:
        """Adds a sample. `known` has each consumer's lag and state, where there is better than the heartbeats' word."""
        self._readings = {run: reading for run, reading in self._readings.items() if at - reading.at < SILENCE}
        readings, points = self._readings.values(), {}
        for name in {*known, *(name for reading in readings for name in reading.beat.totals)}:
            totals = [reading.beat.totals[name] for reading in readings if name in reading.beat.totals]
            lag, state = known.get(name) or (
                max((each.lag for each in totals if each.lag is not None), default=None),
                most_urgent(each.state for each in totals),
            )
            rates = [reading.rates[name] for reading in readings if name in reading.rates]
            sums = [round(sum(each), 2) for each in zip(*rates, strict=True)] if state != "unknown" else []
            succeeded, retries, dead_letters = sums or (None, None, None)
            points[name] = Point(succeeded, retries, dead_letters, lag, state)
        if points:
            self.samples.append(Sample(at, points))
        while self.samples and at - self.samples[0].at > _SPAN:
            self.samples.popleft()
