"""What is asked of a running process, and what it answers. No answer holds a body or a key."""

from typing import Any, Literal

from msgspec import Struct

from redrive.brokers.port import Lag
from redrive.engine.status import ConsumerState

VERSION = 1

Question = Literal["health", "state", "metrics"]
Command = Literal["pause", "resume", "retry_now", "dead_letter_now", "outbox_retry", "outbox_discard"]


class Request(Struct, frozen=True):
    """A question or a command for a process."""

    action: Question | Command | Literal["outbox_events"]
    # The consumer or outbox. `None` is all of them.
    name: str | None = None
    # Held messages or outbox events. `None` is every held message, and only for "retry_now".
    ids: list[str] | None = None
    # Who asks, and why, for the log.
    by: str = "an operator"
    reason: str = ""
    version: int = VERSION
    # When the outbox event was added. Events in different databases can have the same id, and differ in this.
    created: float | None = None


class GuardState(Struct, frozen=True):
    """One guard's breaker, counts and bulkhead."""

    name: str
    # `None` without a breaker.
    breaker: str | None
    counts: dict[str, int]
    running: int
    queued: int


class OutboxState(Struct, frozen=True):
    """One outbox's backlog."""

    name: str
    depth: int
    oldest_age: float
    deferred: int
    set_aside: int


class StuckEvent(Struct, frozen=True):
    """An outbox event that could not be sent."""

    outbox: str
    id: str
    state: str
    destination: str
    created: float
    tries: int
    error: str | None


class Family(Struct, frozen=True):
    """A metric of the process's own Prometheus registry."""

    name: str
    help: str
    type: str
    samples: list[tuple[str, dict[str, str], str]]


class Answer(Struct, kw_only=True):
    """One process's answer to a request.

    The first fields are in every answer; the rest are filled as the request needs.
    """

    app: str
    # Unique to one run of one process.
    run: str
    host: str
    pid: int
    worker: int
    phase: str
    uptime: float
    not_live: list[str]
    not_ready: list[str]
    broker_reachable: bool | None = None

    consumers: list[ConsumerState] = []
    lags: dict[str, Lag] = {}
    guards: list[GuardState] = []
    outboxes: list[OutboxState] = []
    families: list[Family] = []
    events: list[StuckEvent] = []

    # What a command changed, and what it could not, in sentences.
    done: list[str] = []
    refused: list[str] = []
    # The ids of the command that are this process's.
    recognised: list[str] = []

    def process(self) -> dict[str, Any]:
        """Returns the fields that describe the process itself."""
        names = ("host", "pid", "worker", "phase", "uptime", "not_live", "not_ready")
        return {name: getattr(self, name) for name in names}


class Gathered(Struct):
    """The answers of all the processes that were asked."""

    answers: list[Answer] = []
    # A sentence for each process or address that should have answered.
    silent: list[str] = []
