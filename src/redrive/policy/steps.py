"""The steps from which a rule's ladder is built."""

from dataclasses import dataclass

from redrive.policy.backoff import Backoff, as_backoff
from redrive.values import Duration, optional_seconds, whole_number

_RETRY_BACKOFF = Backoff(0.2, max=10)
_LATER_BACKOFF = Backoff(10, factor=3, max=600)
_PROBE_BACKOFF = Backoff(0.1, max=5)


@dataclass(frozen=True, slots=True, init=False)
class Retry:
    """A step that makes up to `n` more tries in place. `None` never gives up.

    The key stays blocked, and the worker is free meanwhile.
    """

    n: int | None
    backoff: Backoff

    def __init__(self, n: int | None, backoff: Backoff | Duration = _RETRY_BACKOFF) -> None:
        object.__setattr__(self, "n", None if n is None else whole_number(n, "Retry's n", least=0))
        object.__setattr__(self, "backoff", as_backoff(backoff, "Retry's backoff"))


@dataclass(frozen=True, slots=True, init=False)
class RetryLater:
    """A step that makes up to `n` more tries through the broker. It frees the key, and so gives up its order."""

    n: int
    backoff: Backoff

    def __init__(self, n: int, backoff: Backoff | Duration = _LATER_BACKOFF) -> None:
        object.__setattr__(self, "n", whole_number(n, "RetryLater's n", least=0))
        object.__setattr__(self, "backoff", as_backoff(backoff, "RetryLater's backoff"))


@dataclass(frozen=True, slots=True, init=False)
class Pause:
    """A step for errors that may be an outage: the `Retry` that follows is spent only while other messages succeed.

    After `after` failures in a row the consumer runs one message at a time, `backoff` apart, until one succeeds. Once a
    message has been held for `limit`, its tries are charged regardless.
    """

    backoff: Backoff
    after: int
    limit: float | None

    def __init__(
        self, backoff: Backoff | Duration = _PROBE_BACKOFF, after: int = 5, limit: Duration | None = None
    ) -> None:
        object.__setattr__(self, "backoff", as_backoff(backoff, "Pause's backoff"))
        object.__setattr__(self, "after", whole_number(after, "Pause's after", least=1))
        object.__setattr__(self, "limit", optional_seconds(limit, "Pause's limit"))


@dataclass(frozen=True, slots=True)
class Invalid:
    """An ending for a message that can never succeed, which sends it to the invalid destination."""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """An ending that sends the message to the error destination. A ladder that runs out ends here too."""


@dataclass(frozen=True, slots=True)
class Ignore:
    """An ending that logs the failure and settles the message, which is then gone for good."""


@dataclass(frozen=True, slots=True)
class Stop:
    """An ending that leaves the message unsettled and stops the app with a non-zero exit status."""


Ending = Invalid | DeadLetter | Ignore | Stop
Step = Retry | RetryLater | Pause | Ending
