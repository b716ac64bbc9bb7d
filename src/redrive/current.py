"""The try in progress and the event loop of the calling code, as guards and `publish` see them."""

from asyncio import AbstractEventLoop, Future, Task, get_running_loop
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from redrive.errors import BatchFailed


@dataclass(slots=True, eq=False)
class PendingPublish:
    """A publish that a try began. Its message is not settled before the outcome is known."""

    confirmation: Future[None]
    # If the publish failed, this is the task that awaited it and so has been given the error.
    seen_by: Task[Any] | None = None


class CurrentTry(Protocol):
    """The try that the current task belongs to.

    A task that a handler starts inherits it, and may outlive it. A try that has ended ignores every call.
    """

    @property
    def task(self) -> Task[None]:
        """The worker's task, which runs the handler."""

    @property
    def interrupted(self) -> str | None:
        """Why the try was cut short, if it was."""

    def published(self, publish: PendingPublish) -> None:
        """Notes a publish."""

    def refusal(self, guard: str) -> float:
        """How long a call through this guard must wait because the consumer finds its dependency down, or 0."""

    def partly_failed(self, failed: BatchFailed) -> None:
        """Notes what a batch handler raised, for when its middleware and dependencies have closed."""

    def guard_succeeded(self, guard: str) -> None:
        """Notes a successful call through a guard, which is evidence that its dependency is up."""


current_try: ContextVar[CurrentTry | None] = ContextVar("redrive_try", default=None)


def running_loop() -> AbstractEventLoop | None:
    """Returns the event loop that is running on this thread, if there is one."""
    try:
        return get_running_loop()
    except RuntimeError:
        return None
