"""One try of a message: what its handler has done so far, and how it may be cut short."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from redrive.brokers.records import Delivery
from redrive.current import PendingPublish
from redrive.errors import BatchFailed

Interruption = Literal["timeout", "drain"]


class Try(Struct, eq=False):
    """One call of a handler. Tries are numbered in the order in which their consumer began them."""

    delivery: Delivery
    number: int
    began: float
    task: asyncio.Task[None]
    # Says how long a call through the named guard must wait, for all that the consumer has seen of it.
    wait_for_guard: Callable[[str], float]
    running: bool = True
    # Most tries need neither of these, so each is made when it is first needed.
    publishes: list[PendingPublish] | None = None
    guards: set[str] | None = None
    on_thread: bool = False
    interrupted: Interruption | None = None
    stuck: bool = False
    # A batch handler's messages, of which `delivery` is the first, and those that it named as failed.
    batch: list[Delivery] | None = None
    named: BatchFailed | None = None

    @property
    def deliveries(self) -> Sequence[Delivery]:
        """Its message, or all of its batch."""
        return self.batch or (self.delivery,)

    def partly_failed(self, failed: BatchFailed) -> None:
        """Notes which of the batch's messages the handler named."""
        if wrong := [place for place in failed.errors if not 0 <= place < len(self.deliveries)]:
            raise IndexError(f"BatchFailed names index {wrong[0]}, but the batch has {len(self.deliveries)} messages.")
        self.named = failed

    def published(self, publish: PendingPublish) -> None:
        """Notes a publish, unless the try has ended."""
        if self.running:
            publishes = self.publishes = self.publishes or []
            # A handler that awaits each of a million publishes must not collect them all.
            while publishes and (last := publishes[-1].confirmation).done() and not last.exception():
                publishes.pop()
            publishes.append(publish)

    def refusal(self, guard: str) -> float:
        """How long a call through this guard must wait because its dependency is down, or 0."""
        return self.wait_for_guard(guard) if self.running and guard not in (self.guards or ()) else 0.0

    def guard_succeeded(self, guard: str) -> None:
        """Notes a successful call through a guard, unless the try has ended."""
        if self.running:
            self.guards = self.guards or set()
            self.guards.add(guard)

    def interrupt(self, why: Interruption) -> None:
        """Cancels the handler. A thread cannot be cancelled: it is marked as late, and in a drain it may finish."""
        if self.interrupted or (self.on_thread and why == "drain"):
            return
        self.interrupted = why
        if not self.on_thread:
            self.task.cancel()

    async def confirm_publishes(self) -> None:
        """Waits for what has been published so far. Raises if a publish failed and nobody dealt with the error."""
        for publish in list(self.publishes or ()):
            if publish.seen_by is self.task:
                continue
            confirmation = publish.confirmation
            try:
                await (confirmation if confirmation.done() else asyncio.shield(confirmation))
            except Exception:
                await asyncio.sleep(0)  # Another task that awaits it is given the error in this turn of the loop.
                if not _has_survived(publish.seen_by):
                    raise


def _has_survived(task: asyncio.Task[object] | None) -> bool:
    return task is not None and not (task.done() and (task.cancelled() or task.exception()))
