"""The kinds of `GuardError` that only a guard tells apart."""

from redrive.errors import GuardError, Rejected, TimedOut


class CallTimedOut(GuardError, TimedOut):
    """The call ran past the guard's time-out."""

    reason = "timeout"


class BulkheadFull(Rejected):
    """Every slot was taken, and the queue was full or took too long."""


class RateLimited(Rejected):
    """The call would have passed the rate limit."""
