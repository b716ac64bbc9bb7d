"""Everything that the runtime reports. No event holds a body or a key, and all error text is redacted.

A first-try success is only counted, so that it costs next to nothing.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

# "notice" is only logged; "unready" also fails readiness; "dead" also fails liveness.
Severity = Literal["notice", "unready", "dead"]


class Event(Struct, frozen=True):
    """The base class of everything that the runtime reports."""


class MessageEvent(Event, frozen=True):
    """An event about one message."""

    consumer: str
    # The shard and position, as in "orders[3]@120".
    message: str
    tries: int


class Recovered(MessageEvent, frozen=True):
    """A message succeeded after failing at least once."""

    # Its last error. This is empty if that try was made before a restart or before a move to the retry topic.
    cause: str = ""


class RetryScheduled(MessageEvent, frozen=True):
    """A try failed or was refused, and the message will be tried again after `wait` seconds."""

    how: Literal["in_place", "later", "free", "refused"]
    wait: float
    error_type: str


class GaveUp(MessageEvent, frozen=True):
    """A message failed for the last time, and `outcome` says what became of it."""

    outcome: Literal["invalid", "error", "ignored", "stopped"]
    error_type: str
    error_message: str
    # Whether later messages of its key are now parked behind its dead letter.
    holds_key: bool = False
    # Whether it is a replayed letter, which keeps the hold on its key if it had one.
    keeps_hold: bool = False


class Noted(Event, frozen=True):
    """Something that an operator should know once, such as a promise that a queue type gives up."""

    text: str
    warning: bool = False


class ProblemBegan(Event, frozen=True):
    """A problem has appeared, such as a lost connection to the broker."""

    subject: str
    text: str
    severity: Severity


class ProblemContinues(Event, frozen=True):
    """A reminder that a problem has lasted for `lasted` seconds so far."""

    subject: str
    text: str
    lasted: float


class ProblemEnded(Event, frozen=True):
    """A problem is over, after `lasted` seconds."""

    subject: str
    lasted: float


Emit = Callable[[Event], None]
