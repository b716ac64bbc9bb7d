"""Finds how many tries at once an overloaded dependency serves best. No I/O.

Time-outs alone do not prove overload: they may strike at random, or only one tenant. So every change of the limit is an
experiment, which is undone unless the dependency then serves about as much with fewer callers, or more with more.
"""

import math
from statistics import median
from typing import NamedTuple

# A round is as many tries as the limit, but at least this many.
_SHORTEST_ROUND = 16
# The share of time-outs from which a round suggests overload.
_OVERLOAD = 1 / 8
# The share from which the few successes were probably the first to start, and so unusually quick.
_COLLAPSE = 0.6
# Steps are short near a limit that is known to be too high, and long once several in a row have paid.
_SHORT_STEP, _LONG_STEP = 1.25, 1.6
# What the rate of successes must be, beside the rate before, for a cut to stay: under overload, and otherwise.
_NO_WORSE, _BETTER = 0.8, 1.1
# The rounds between an experiment that was undone and the next.
_FIRST_REST, _LONGEST_REST = 8, 64
# A rate that grows this much by itself suggests that the dependency has recovered.
_RECOVERY = 1.3
# With no success to measure by, the limit falls to a quarter, or to half if that would be under this.
_BLIND_FLOOR = 8


class _Experiment(NamedTuple):
    limit_before: int
    rate_before: float
    rate_needed: float


class ConcurrencyLimit:
    """The limit on concurrent tries. Its `value` is at most `most`, and nothing is measured until a try times out."""

    def __init__(self, most: int) -> None:
        self.value = most
        self.is_measuring = False
        self._most = most
        # The round counts only tries with a higher number, since earlier ones began under another limit.
        self._since_try = 0
        # The numbers of the first tries after a pause. They find the dependency idle, and so succeed too easily.
        self._warm_up = range(0)
        self._durations: list[float] = []
        self._time_outs = 0
        self._rate = 0.0
        # How long the latest try that timed out had taken.
        self._time_limit = math.inf
        self._experiment: _Experiment | None = None
        # The way of the next experiment, and whether the last cut was undone.
        self._goes_up = self._cut_was_useless = False
        self._raises_in_a_row = 0
        # The limit at which time-outs last set in, and whether the round before this one had any.
        self._ceiling = math.inf
        self._had_time_outs = False
        self._rest, self._next_rest = 0, _FIRST_REST

    @property
    def settled(self) -> int:
        """The limit, leaving out a running experiment."""
        return self._experiment.limit_before if self._experiment else self.value

    def note(self, number: int, duration: float, begun: int, *, timed_out: bool) -> bool:
        """Try `number` succeeded or timed out, and the latest to begin is `begun`. Returns whether a round ended."""
        if number <= self._since_try or (not timed_out and number in self._warm_up):
            return False
        self.is_measuring = True
        if timed_out:
            self._time_outs += 1
            self._time_limit = duration
        else:
            self._durations.append(duration)
        if len(self._durations) + self._time_outs < max(self.value, _SHORTEST_ROUND):
            return False
        before = self.value
        self._end_round()
        self._durations, self._time_outs = [], 0
        if self.value != before:
            self._since_try = begun
        self.is_measuring = self.settled < self._most or self.value < self._most
        return True

    def resumed(self, begun: int, in_flight: int) -> None:
        """A pause has ended, so tries are about to start until the limit is reached."""
        self._warm_up = range(begun + 1, begun + 1 + self.value - in_flight)

    def _end_round(self) -> None:
        failing = self._time_outs / (self._time_outs + len(self._durations))
        usual = max(median(self._durations), 1e-6) if self._durations else math.inf
        if failing >= _COLLAPSE:
            usual = max(usual, self._time_limit)
        # By Little's law, this is how many would succeed each second if the limit were always reached.
        rate = self.value * (1 - failing) / usual
        experiment, self._experiment = self._experiment, None
        had_time_outs, self._had_time_outs = self._had_time_outs, failing > 0
        if experiment and self.value > experiment.limit_before and failing and not had_time_outs:
            self._ceiling = self.value
            return self._undo(experiment)
        if experiment and rate < experiment.rate_needed:
            return self._undo(experiment)
        if experiment:
            self._keep(experiment, rate)
        is_limited = self.value < self._most
        if is_limited and not (experiment or had_time_outs) and rate > self._rate * _RECOVERY:
            self._ceiling = math.inf
            self._rest, self._next_rest, self._goes_up = 0, _FIRST_REST, True
        elif is_limited and rate < self._rate / 2:
            self._rest = 0
        self._rate = rate
        if not rate:
            return self._cut_blindly()
        return self._choose_experiment(
            is_overloaded=failing >= _OVERLOAD or (is_limited and usual > self._time_limit / 2)
        )

    def _choose_experiment(self, *, is_overloaded: bool) -> None:
        is_limited = self.value < self._most
        if self._rest:
            # Under a very low limit a round takes long, and a backlog grows meanwhile.
            self._rest = max(self._rest - max(_SHORTEST_ROUND // self.value, 1), 0)
        elif is_overloaded and not (is_limited and self._cut_was_useless):
            self._try(self.value // 2, self._rate * _NO_WORSE)
        elif is_limited and self._goes_up:
            self._try_higher()
        elif is_limited:
            self._try(int(self.value / _SHORT_STEP), self._rate * _BETTER)

    def _try_higher(self) -> None:
        higher = min(math.ceil(self.value * (_LONG_STEP if self._raises_in_a_row > 1 else _SHORT_STEP)), self._most)
        if higher < self._ceiling:
            self._try(higher, self._rate * math.sqrt(higher / self.value))
        else:
            # Time-outs are dear, so a limit that is known to cause them is seldom tried again.
            self._rest, self._ceiling, self._raises_in_a_row = _LONGEST_REST, math.inf, 0

    def _keep(self, experiment: _Experiment, rate: float) -> None:
        """The next experiment goes the same way, unless a cut has merely done no harm."""
        was_raise = self.value > experiment.limit_before
        self._goes_up = was_raise or rate < experiment.rate_before * _BETTER
        self._raises_in_a_row = self._raises_in_a_row + 1 if was_raise else 0
        self._cut_was_useless, self._next_rest = False, _FIRST_REST

    def _undo(self, experiment: _Experiment) -> None:
        if self.value == self._ceiling and self._raises_in_a_row > 1:
            # A short step may fit where the long one did not.
            self.value, self._raises_in_a_row = experiment.limit_before, 1
            return
        # After a blind cut, or a run of raises, nothing is yet known about lower limits.
        may_cut_at_once = self._raises_in_a_row > 0
        self._goes_up = self._cut_was_useless = self.value < experiment.limit_before
        self.value, self._raises_in_a_row = experiment.limit_before, 0
        if self._goes_up or not may_cut_at_once:
            self._rest, self._next_rest = self._next_rest, min(self._next_rest * 4, _LONGEST_REST)

    def _cut_blindly(self) -> None:
        """The dependency may simply be down, so the way back up is in long steps."""
        self.value = max(self.value // 4, min(self.value // 2 or 1, _BLIND_FLOOR))
        self._goes_up, self._cut_was_useless, self._raises_in_a_row = True, False, 2
        self._rest, self._next_rest, self._ceiling = 0, _FIRST_REST, math.inf

    def _try(self, limit: int, rate_needed: float) -> None:
        if limit:
            self._experiment = _Experiment(self.value, self._rate, rate_needed)
            self.value = limit
        else:
            self._goes_up = self._cut_was_useless = True
