"""The marks by which a scenario says what it needs of a broker, and whether it is a long run."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from redrive.brokers.port import Capabilities

_Scenario = TypeVar("_Scenario", bound=Callable[..., object])
_needs: defaultdict[object, dict[str, Callable[[Capabilities], bool]]] = defaultdict(dict)
_long_runs: set[object] = set()


def needs(what: str, is_met: Callable[[Capabilities], bool]) -> Callable[[_Scenario], _Scenario]:
    """A mark for scenarios that run only where `is_met`. `what` completes "It needs a broker that"."""

    def mark(scenario: _Scenario) -> _Scenario:
        _needs[scenario][what] = is_met
        return scenario

    return mark


def needs_delay(seconds: float) -> Callable[[_Scenario], _Scenario]:
    """A mark for scenarios whose retries wait that long on the broker."""
    return needs(f"delays a retry by {seconds:g} s", lambda can: can.max_delay is None or can.max_delay >= seconds)


needs_order = needs("keeps order", lambda can: can.keeps_order)
needs_parking = needs("parks", lambda can: can.parks and can.keeps_order)
needs_processes = needs("another process can reach", lambda can: can.spans_processes)


def unmet_needs(scenario: object, capabilities: Capabilities) -> list[str]:
    """What the scenario needs that the broker lacks."""
    return [what for what, is_met in _needs[scenario].items() if not is_met(capabilities)]


def long_run(scenario: _Scenario) -> _Scenario:
    """A mark for scenarios that only a soak runs."""
    _long_runs.add(scenario)
    return scenario


def is_long_run(scenario: object) -> bool:
    """Whether only a soak runs the scenario."""
    return scenario in _long_runs
