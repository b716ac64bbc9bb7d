"""The values that pass between a rewind and an adapter's `Transport.seek`."""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from redrive.brokers.subscription import Subscription


class Seek(NamedTuple):
    """A move of a group on its source, counted but not yet made."""

    # The settled messages that would be delivered again, and the unsettled ones that would never be.
    repeated: int
    skipped: int
    # Whether the broker may already have deleted messages that were published after the time.
    truncated: bool
    # Makes the move, and forgets the tries and crashes of the source's messages. It is safe to make a move twice.
    apply: Callable[[], Awaitable[None]]


class GroupInUse(Exception):
    """A process is in the group, so the group was not moved."""

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(
            f"{subscription.consumer} is running, and cannot be moved while it does. "
            f"Stop every process of the group {subscription.group!r}; a pause is not enough."
        )


def count_changes(end: int, unsettled: Collection[int], target: int) -> tuple[int, int]:
    """How many offsets a move to `target` repeats and skips, if all before `end` are settled except `unsettled`."""
    passed = sum(offset < target for offset in unsettled)
    return max(end - target, 0) - (len(unsettled) - passed), max(target - end, 0) + passed
