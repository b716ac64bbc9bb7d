"""What the try in progress has done so far, as guards and `publish` record it for the engine."""

from asyncio import Future, Task
from contextvars import ContextVar


class Try:
    __slots__ = ("guards", "publishes", "running", "task")

    task: Task[None]

    def __init__(self) -> None:
        self.running = False
        # The guards through which a call succeeded: evidence that their dependency is up.
        self.guards: set[str] = set()
        # Confirmations whose outcome the handler has not seen. The message is not settled without them.
        self.publishes: list[Future[None]] = []


current_try: ContextVar[Try | None] = ContextVar("redrive_try", default=None)
