"""A circuit breaker's settings."""

from dataclasses import dataclass, field
from typing import Any, Self

from redrive.errors import ConfigError
from redrive.values import Duration, optional_seconds, seconds, whole_number


@dataclass(frozen=True, kw_only=True, init=False)
class Breaker:
    """The settings of a circuit breaker. Each guard that is given them has a circuit of its own.

    The circuit opens when `failure_rate` of at least `minimum_calls` calls in the last `window` seconds have failed.
    With `last_calls`, the window is that many calls instead. With `slow_after`, it also opens when `slow_rate` of them
    took longer than that. After `open_for` it lets probe calls through, as many as `trials`, and judges them by the
    same rates.
    """

    failure_rate: float
    minimum_calls: int
    window: float
    last_calls: int | None
    open_for: float
    trials: int
    slow_after: float | None
    slow_rate: float
    force_open: bool
    force_closed: bool
    # The names of the arguments that were passed. A settings file's defaults do not override these.
    given: frozenset[str] = field(init=False, repr=False, compare=False)

    def __new__(cls, **given: Any) -> Self:
        """Records which arguments were passed, which `__init__` cannot tell from its defaults."""
        breaker = super().__new__(cls)
        vars(breaker)["given"] = frozenset(given)
        return breaker

    def __init__(
        self,
        *,
        failure_rate: float = 0.5,
        minimum_calls: int = 20,
        window: Duration = 10,
        last_calls: int | None = None,
        open_for: Duration = 5,
        trials: int = 1,
        slow_after: Duration | None = None,
        slow_rate: float = 1.0,
        force_open: bool = False,
        force_closed: bool = False,
    ) -> None:
        vars(self).update(
            failure_rate=_fraction(failure_rate, "Breaker's failure_rate"),
            minimum_calls=whole_number(minimum_calls, "Breaker's minimum_calls", least=0),
            window=seconds(window, "Breaker's window"),
            last_calls=None if last_calls is None else whole_number(last_calls, "Breaker's last_calls", least=1),
            open_for=seconds(open_for, "Breaker's open_for"),
            trials=whole_number(trials, "Breaker's trials", least=1),
            slow_after=optional_seconds(slow_after, "Breaker's slow_after"),
            slow_rate=_fraction(slow_rate, "Breaker's slow_rate"),
            force_open=checked_bool(force_open, "Breaker's force_open"),
            force_closed=checked_bool(force_closed, "Breaker's force_closed"),
        )
        if not self.window:
            raise ConfigError("Breaker's window must be longer than zero, or it would hold no calls.")


def checked_bool(value: object, name: str) -> bool:
    """Returns a setting that must be a boolean, or raises `ConfigError`."""
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be true or false; got {value!r}.")
    return value


def _fraction(value: float, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ConfigError(f"{name} must be a fraction from 0 to 1, such as 0.5 for 50%; got {value!r}.")
    return float(value)
