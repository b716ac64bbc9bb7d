"""What the engines of one running app share."""

import asyncio
import operator
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from redrive.clock import Clock
from redrive.engine.quarantine import Quarantine
from redrive.engine.threads import Threads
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
    # The context variables as the app began. A task must not inherit those of the handler that caused it.
    variables: Context = field(default_factory=copy_context)
    # The threads of the consumers that have `thread_limits`.
    shared_threads: Threads[Callable[[], Any]] = field(default_factory=lambda: Threads(operator.call, "shared"))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task of the engine's own. An error that escapes from it stops the app."""

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.fail(error)

        task = asyncio.create_task(work, context=self.variables.copy())
        task.add_done_callback(ended)
        return task
