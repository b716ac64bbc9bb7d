"""How long to wait before a try."""

import math
from dataclasses import dataclass

from redrive.errors import ConfigError
from redrive.values import Duration, optional_seconds, seconds

# This cap keeps a backoff with no `max` finite at any try number.
_CEILING = 365 * 24 * 3600.0


@dataclass(frozen=True, slots=True, init=False)
class Backoff:
    """A series of waits: first `initial`, then `factor` times longer each time, up to `max`.

    `jitter` lengthens a wait by up to that fraction, so that messages that failed together do not return together. At
    `max` it shortens the wait instead. No wait is under `initial` or over `max`.
    """

    initial: float
    factor: float
    max: float | None
    jitter: float

    def __init__(
        self, initial: Duration, *, factor: float = 2, max: Duration | None = None, jitter: float | None = 0.1
    ) -> None:
        first, longest = seconds(initial, "Backoff's initial"), optional_seconds(max, "Backoff's max")
        jitter = jitter or 0
        if not isinstance(factor, int | float) or not 1 <= factor < math.inf:
            raise ConfigError(f"Backoff's factor must be 1 (a fixed wait) or more; got {factor!r}.")
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise ConfigError(f"Backoff's jitter must be a fraction from 0 to 1; got {jitter!r}.")
        if longest is not None and longest < first:
            raise ConfigError(f"Backoff's max ({longest:g} s) is under its initial wait ({first:g} s): raise max.")
        for name, value in (("initial", first), ("factor", float(factor)), ("max", longest), ("jitter", float(jitter))):
            object.__setattr__(self, name, value)

    @property
    def _cap(self) -> float:
        return _CEILING if self.max is None else self.max

    def delay(self, number: int) -> float:
        """The wait before retry `number`, counted from 1, without jitter."""
        try:
            return min(self.initial * self.factor ** (number - 1), self._cap)
        except OverflowError:
            return self._cap if self.initial else 0.0

    def jittered(self, number: int, chance: float) -> float:
        """The wait before retry `number`, with jitter. `chance` is a random number from 0 to 1."""
        longest = min(self.delay(number) * (1 + self.jitter), self._cap)
        shortest = max(longest / (1 + self.jitter), self.initial)
        return shortest + (longest - shortest) * chance


def as_backoff(value: Backoff | Duration, name: str) -> Backoff:
    """Converts a setting to a `Backoff`. A bare duration is a fixed wait."""
    return value if isinstance(value, Backoff) else Backoff(seconds(value, name), factor=1, jitter=0)
