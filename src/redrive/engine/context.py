"""What the engines of one running app share."""

from collections.abc import Callable
from dataclasses import dataclass

from redrive.clock import Clock
from redrive.engine.quarantine import Quarantine
from redrive.telemetry.events import Emit
from redrive.telemetry.health import Health


@dataclass(frozen=True, slots=True)
class EngineContext:
    """The app's clock, its reporting, and its ways to stop."""

    clock: Clock
    emit: Emit
    health: Health
    quarantine: Quarantine
    # How long running handlers get to finish in a shutdown or a rebalance.
    grace: float | None
    # Stops the app, which then raises this error.
    fail: Callable[[Exception], None]
    # Is told that a handler is stuck, in a sentence.
    on_stuck: Callable[[str], None]
    # Stops every engine from starting messages, because the program that hosts the app is exiting.
    on_exit: Callable[[], None]
