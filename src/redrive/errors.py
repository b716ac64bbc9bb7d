"""The exceptions that cross redrive's surface. The type says whose problem it is."""

from collections.abc import Mapping
from datetime import timedelta


class ConfigError(ValueError):
    """A setting, policy, URL or target that cannot work. The text names the cause and the way out."""


class BadMessage(Exception):
    """The message can never be handled. It goes to the invalid destination unless a rule names this type."""


class Skip(Exception):
    """Settle the message without counting it as a success or a failure. A batch is split to find which is meant."""


class BatchFailed(Exception):
    """Names the messages of a batch that failed, by their indexes, with an error for each. The others are settled.

    Raise it only once the others' work is durable, and not inside a transaction that it would roll back.
    """

    def __init__(self, errors: Mapping[int, BaseException]) -> None:
        if not isinstance(errors, Mapping) or not all(
            isinstance(place, int) and isinstance(error, BaseException) for place, error in errors.items()
        ):
            raise TypeError("BatchFailed takes an exception for each failed index, as in BatchFailed({3: error}).")
        super().__init__(f"{len(errors):,} of the batch's messages failed")
        self.errors = dict(errors)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.errors,)


class Unavailable(Exception):
    """A dependency is down. As a matcher it also covers time-outs, connection errors and HTTP 408, 429 and 5xx.

    With `retry_after`, the next try waits at least that long, up to an hour.
    """

    def __init__(self, *args: object, retry_after: float | timedelta | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after


class TimedOut(Unavailable, TimeoutError):
    """A handler or a guarded call ran out of time. As a matcher it covers any other time-out too."""


class GuardError(Exception):
    """A call through the named guard did not succeed. The dependency's own error, if any, is the `__cause__`."""

    reason = "error"

    def __init__(self, text: str, *, guard: str) -> None:
        super().__init__(text)
        self.guard = guard

    def __reduce__(self) -> tuple[object, ...]:
        # The default calls `__init__` without its keywords, so one raised in a process pool would break the pool.
        return type(self).__new__, (type(self), *self.args), vars(self)


class Rejected(GuardError):
    """A guard refused to make the call, which may be tried again in `retry_after` seconds."""

    reason = "rejected"

    def __init__(self, text: str, *, guard: str, retry_after: float) -> None:
        # Set here, since going up through the base classes makes a refusal measurably slower.
        self.args, self.guard, self.retry_after = (text,), guard, retry_after


class CircuitOpen(Rejected):
    """The guard's dependency is down. Inside a consumer, the message is held until a probe finds it up again."""

    reason = "circuit_open"


class Crashed(Exception):
    """The recorded cause of a message that kept killing or wedging its process."""


class Stopped(Exception):
    """The app stopped itself: a rule said `Stop()`, or a handler is stuck. Unfinished messages stay on the broker."""


class BrokerUnreachable(Unavailable):
    """The broker did not answer. The text names its address, without credentials."""


class PublishError(Exception):
    """The broker did not confirm a message."""


class Unroutable(PublishError, Unavailable):
    """The destination does not exist, or no queue would receive the message."""


class PublishRefused(PublishError, Unavailable):
    """The broker would not take the message: the destination is full, or we may not write to it."""


class PublishTimedOut(PublishError, Unavailable):
    """No confirmation came in time. The message may have been stored all the same."""


class TooLarge(PublishError):
    """The message is over the broker's size limit."""


# What a call to a broker or its store may raise.
BROKER_ERRORS = (BrokerUnreachable, ConfigError, PublishError)
