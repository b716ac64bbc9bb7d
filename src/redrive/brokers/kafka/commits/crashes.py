"""Works out which of a partition's messages were unfinished at more than one crash.

A dead process records nothing, and commits lag behind work, so all we know is that a partition was left open and
whether anything was finished first. A run that finished something accuses the messages that the run before it had
reached. A run that finished nothing must have died soon after it began, and accuses as many as it could have reached.
"""

from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

# "open": nothing is finished yet, suspects aside. "working": something is. "alone": one message is running alone.
State = Literal["closed", "open", "working", "alone"]
_Count = Annotated[int, Meta(ge=0)]

_REACH_OF_A_TOPIC = 1024
_WIDENING = 8
_MOST_STALLS = 4


class Evidence(Struct, frozen=True, array_like=True):
    """What past crashes say about a partition. Each offset applies to the unfinished messages below it."""

    state: State = "closed"
    # They were in the log at an unclean end.
    exposed: _Count = 0
    # They may have begun before that end.
    oldest: _Count = 0
    # They have seen two unclean ends, and are suspects.
    suspected: _Count = 0
    # Unclean ends in a row at which exposed messages were waiting and nothing had been finished.
    stalls: Annotated[int, Meta(ge=0, le=_MOST_STALLS)] = 0


def reach(concurrency: int, partitions: int) -> int:
    """How many of a partition's messages a run that committed nothing is first taken to have started."""
    return max(concurrency, _REACH_OF_A_TOPIC // partitions)


def after_unclean_end(
    evidence: Evidence, bound_of_first: Callable[[int], int], log_end: int, reach: int, *, passed: int, explained: bool
) -> Evidence:
    """The evidence after one more crash. `bound_of_first(n)` is the offset after the first n unfinished messages.

    `passed` is how many unfinished messages lie before a finished one.

    An end is `explained` if a message was running alone. That accuses nobody else, and calls off a widened search.
    """
    if explained:
        return Evidence("open", evidence.exposed, evidence.oldest, min(evidence.suspected, bound_of_first(reach)))
    if evidence.state == "working" or evidence.exposed <= bound_of_first(0):
        stalls, accused = 0, evidence.oldest
    else:
        stalls = min(evidence.stalls + 1, _MOST_STALLS)
        accused = min(evidence.exposed, bound_of_first(reach * _WIDENING ** (stalls - 1)))
    reached = min(log_end, bound_of_first(passed + reach))
    return Evidence("open", log_end, reached, max(evidence.suspected, accused), stalls)
