"""Decides what crashes and stuck handlers say about a message. No I/O.

Each step narrows the search, and only running alone costs any concurrency:

1. A message that was unfinished at two unclean ends is a suspect. There may be thousands, most of which never began.
2. A suspect runs beside others, but is marked with a crash first. One more crash leaves only those that were running.
3. A message that comes back marked runs alone, and each further crash is charged to it.
4. Before its last chance it lets others go first, so that kills from outside do not all fall on one message.

A stuck handler needs no search, since the process lives to say which message it has.
"""

from msgspec.structs import replace

from redrive.brokers.records import Tries

MAX_CRASHES = 3
MAX_STUCK = 3
_HEAD_START_AFTER_STICKING = 5.0
_HEAD_START_BEFORE_LAST_CHANCE = 1.0


def has_ended_a_process(tries: Tries) -> bool:
    """Whether the message was running when a process died, or its handler has been stuck."""
    return bool(tries.crashes or tries.stuck)


def must_run_alone(tries: Tries) -> bool:
    """Whether the message was running when a process died."""
    return tries.crashes > 0


def is_killer(tries: Tries) -> bool:
    """Whether the message has ended so many processes that it is dead-lettered without another try."""
    return tries.crashes >= MAX_CRASHES or tries.stuck >= MAX_STUCK


def head_start_for_others(tries: Tries) -> float:
    """How many seconds the message lets others go first. It might otherwise be all that each new process runs."""
    if tries.stuck:
        return _HEAD_START_AFTER_STICKING
    return _HEAD_START_BEFORE_LAST_CHANCE if tries.crashes == MAX_CRASHES - 1 else 0.0


def after_surviving(tries: Tries) -> Tries:
    """The counts after a try that ended with the process alive. The first crash was shared, so it is forgotten."""
    return replace(tries, crashes=0 if tries.crashes == 1 else tries.crashes, stuck=0)


def after_sticking(tries: Tries, *, may_be_outage: bool) -> Tries:
    """The counts after the handler got stuck. As under `Pause`, only the first time counts in an outage."""
    is_free = may_be_outage and tries.stuck > 0
    return replace(after_surviving(tries), stuck=tries.stuck + (not is_free))
