"""The values that pass between the engine and a broker."""

from collections.abc import Hashable
from typing import Any, Literal

from msgspec import Struct

from redrive.message import HeaderPairs

LetterKind = Literal["invalid", "error"]
Route = Literal["retry", "invalid", "error"]


class Record(Struct, gc=False):
    """A message to publish."""

    body: bytes | None
    key: bytes | None = None
    headers: HeaderPairs = ()


class Tries(Struct, frozen=True, array_like=True, gc=False):
    """A message's history, which brokers store for the engine. Stored formats rely on the order of the fields."""

    # Tries that failed, free ones included.
    failed: int = 0
    # Tries charged under each rule of the policy.
    charged: tuple[int, ...] = ()
    # Tries that another client counted. They count under every rule.
    inherited: int = 0
    # Times that the process died or stuck while running this message alone.
    crashes: int = 0
    # Set on a message of a replay's trial batch, whose fate the consumer reports under this number.
    ticket: int = 0

    def climbed(self, rule: int) -> int:
        return self.inherited + (self.charged[rule] if rule < len(self.charged) else 0)

    def after_failure(self, rule: int | None) -> "Tries":
        """One more failed try: charged under `rule`, or free."""
        charged = list(self.charged)
        if rule is not None:
            charged += [0] * (rule + 1 - len(charged))
            charged[rule] += 1
        return Tries(self.failed + 1, tuple(charged), self.inherited, self.crashes, self.ticket)


UNTRIED = Tries()


class Shard:
    """A partition or queue, for the length of one assignment. Brokers subclass it to add their own state."""

    def __init__(self, source: str, partition: int | None = None, *, retry: bool = False) -> None:
        self.source = source
        self.partition = partition
        self.retry = retry
        # The engine's: whether work may still start, and how much it holds.
        self.owned = True
        self.held_count = 0
        self.held_size = 0

    def __str__(self) -> str:
        return self.source if self.partition is None else f"{self.source}[{self.partition}]"


class Delivery(Struct, gc=False, eq=False):
    """A fetched message. The collector does not see it, so a shard that lists its deliveries must clear that list."""

    shard: Shard
    # The offset, row or tag.
    position: int
    key: bytes | None
    body: bytes | None
    # As first published: from a retry shard they come without failure metadata.
    headers: HeaderPairs
    # Bytes of key, body and headers.
    size: int
    # The broker's own.
    raw: Any = None
    tries: Tries = UNTRIED
    # The epoch time before which it must not run, or 0. The engine does the waiting.
    due: float = 0.0
    replayed: bool = False
    # It was unfinished at two unclean ends, or has `tries.crashes`, and so must run alone.
    suspect: bool = False
    # The engine's.
    lane: Hashable = None

    def __repr__(self) -> str:
        return f"{self.shard}@{self.position}"


class Failure(Struct, frozen=True):
    """Why a message is being moved. The text is already redacted and cut to a few kilobytes of valid UTF-8."""

    error_type: str
    error_message: str
    # The type of the innermost `__cause__`.
    cause_type: str
    traceback: str
    tries: Tries
    # Epoch time; `None` where another client did not record it.
    failed_at: float | None
    # For a retry: the one of the subscription's `delays` that applies, and the epoch time at which it is due.
    delay: float = 0.0
    due: float = 0.0


def no_failure(ticket: int = 0) -> Failure:
    """For a message that has to carry one and has not failed: a replay, or one published straight to a dead end."""
    return Failure("", "", "", "", Tries(ticket=ticket) if ticket else UNTRIED, None)


class Origin(Struct, frozen=True):
    """Where a message first failed, as far as that is known."""

    source: str
    partition: int | None = None
    position: int | None = None
    published_at: float | None = None


class Letter(Struct, frozen=True):
    """A message at the invalid or error destination. Its `id` is the same in every listing."""

    id: str
    kind: LetterKind
    key: bytes | None
    body: bytes | None
    # As first published, without failure metadata.
    headers: HeaderPairs
    failure: Failure
    origin: Origin


class Sealed(Struct, gc=False):
    """A dead letter that has been fetched but not read, since reading it costs more than moving it."""

    id: str
    # The broker's own.
    raw: Any
