"""What is asked of a running process, and what it answers. No answer holds a body or a key."""

from typing import Any, Literal

from msgspec import Struct

from redrive.brokers.port import Lag
from redrive.brokers.shared.audit import OrderVerb
from redrive.engine.status import ConsumerState

# Of who gives an order, and of why.
_LONGEST_WORDS = 200

Question = Literal["health", "state", "metrics"]
Command = OrderVerb


class Request(Struct):
    """A question for one process, or an order for all."""

    action: Question | Command
    # The consumer or outbox. `None` is all of them.
    name: str | None = None
    # Held messages or outbox events. `None` is every held message, and only for "retry_now".
    ids: list[str] | None = None
    # Who asks, and why, for the log.
    by: str = "an operator"
    reason: str = ""
    # When the outbox event was added. Events in different databases can have the same id, and differ in this.
    created: float | None = None

    def __post_init__(self) -> None:
        self.by, self.reason = self.by[:_LONGEST_WORDS], self.reason[:_LONGEST_WORDS]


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
    # If its database does not answer, the figures are the last that were known.
    reachable: bool = True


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
    # The app's release, from REDRIVE_RELEASE, and redrive's own version.
    release: str
    redrive: str
    phase: str
    uptime: float
    not_live: list[str]
    not_ready: list[str]
    broker_reachable: bool | None = None
    # What is wrong, whether or not it fails a health check.
    problems: list[str] = []
    # Why it obeys no order, if it cannot read them.
    why_deaf: str | None = None
    # The age of the heartbeat that held this answer, in seconds. The reader fills it in.
    last_heartbeat: float = 0.0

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
    consumers_affected: list[str] = []

    def process(self, *, answering: bool = True) -> dict[str, Any]:
        """Returns the fields that describe the process itself."""
        names = ("host", "pid", "worker", "release", "redrive", "phase", "uptime", "last_heartbeat")
        fields = {
            name: getattr(self, name) for name in ("run", *names, "not_live", "not_ready", "problems", "why_deaf")
        }
        return {**fields, "answering": answering}


class Gathered(Struct):
    """The answers of all the processes that were asked."""

    answers: list[Answer] = []
    # A sentence for each process that should have answered.
    silent: list[str] = []
    # The last answers of those whose heartbeats have stopped.
    missing: list[Answer] = []
