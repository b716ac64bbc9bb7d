"""How far a replay, a discard or a release has come."""

from dataclasses import dataclass
from typing import Literal

Stage = Literal["moving", "trial", "done", "failed", "undecided"]


@dataclass(frozen=True, slots=True)
class Trial:
    """What one consumer has reported of its trial batch."""

    consumer: str
    size: int
    handled: int = 0
    # They have failed a try, and are still on their ladder.
    retrying: int = 0
    # They are dead letters again.
    failed: int = 0
    # The latest error among those not handled.
    error: str = ""
    # Whether the consumer seems to be running.
    has_consumer: bool = True

    @property
    def text(self) -> str:
        """The counts in words."""
        waiting = self.size - self.handled - self.retrying - self.failed
        counts = (
            (self.handled, "handled"),
            (self.failed, "failed again"),
            (self.retrying, "failed a try and will be retried"),
            (waiting, "waiting for the consumer"),
        )
        return ", ".join(f"{count:,} {words}" for count, words in counts if count)


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a command on dead letters has come.

    A replay ends as `done`, or stops because its trial batch `failed` or was still `undecided` after the wait.
    """

    stage: Stage
    # Letters that have left the list, a trial batch included. In a dry run, those that would.
    done: int = 0
    # How many were chosen, as far as that is known yet.
    total: int | None = None
    trial: Trial | None = None
    # After a replay with `verify`: the consumers that were sent letters while they were not running.
    not_running: tuple[str, ...] = ()
