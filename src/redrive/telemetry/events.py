"""Everything that the runtime reports. No event holds a body or a key, and all error text is redacted.

A first-try success is only counted, so that it costs next to nothing.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

# "notice" is only logged; "unready" also fails readiness; "dead" also fails liveness.
Severity = Literal["notice", "unready", "dead"]


class Event(Struct, frozen=True):
    pass


class MessageEvent(Event, frozen=True):
    consumer: str
    # The shard and position, as in "orders[3]@120".
    message: str
    tries: int


class Recovered(MessageEvent, frozen=True):
    """A message succeeded after failing at least once."""


class RetryScheduled(MessageEvent, frozen=True):
    how: Literal["in_place", "later", "free", "refused"]
    wait: float
    error_type: str


class GaveUp(MessageEvent, frozen=True):
    outcome: Literal["invalid", "error", "ignored", "stopped"]
    error_type: str
    error_message: str
    # Whether later messages of its key are now parked behind its dead letter.
    holds_key: bool = False


class Noted(Event, frozen=True):
    """Something that an operator should know once, such as a promise that a queue type gives up."""

    text: str
    warning: bool = False


class ProblemBegan(Event, frozen=True):
    subject: str
    text: str
    severity: Severity


class ProblemContinues(Event, frozen=True):
    subject: str
    text: str
    lasted: float


class ProblemEnded(Event, frozen=True):
    subject: str
    lasted: float


Emit = Callable[[Event], None]
