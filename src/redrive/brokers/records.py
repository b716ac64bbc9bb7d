"""The values that pass between the engine and a broker."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from redrive.message import NO_PROPERTIES, HeaderPairs

LetterKind = Literal["invalid", "error"]
LETTER_KINDS: tuple[LetterKind, ...] = ("invalid", "error")
Route = Literal["retry", "invalid", "error"]
# "counts" leaves out the error and the origin. "none" leaves out the whole record.
Detail = Literal["all", "counts", "none"]
# A message's timestamp, routing key and properties, as `Message` has them.
Envelope = tuple[float | None, str | None, Mapping[str, Any]]


class Record(Struct, gc=False):
    """A message to publish."""

    body: bytes | None
    key: bytes | None = None
    headers: HeaderPairs = ()
    # Only a transport with the capability `amqp_envelope` is given these two.
    routing_key: str | None = None
    properties: Mapping[str, Any] | None = None
    # In seconds. It becomes a header before a transport is given the record.
    delay: float = 0.0


class Tries(Struct, frozen=True, array_like=True, gc=False):
    """The counts of a message's failed tries. Stored formats rely on the order of the fields."""

    # Tries that failed, free ones included.
    failed: int = 0
    # Tries charged under each rule of the policy.
    charged: tuple[int, ...] = ()
    # Tries that another client counted. They count under every rule.
    inherited: int = 0
    # Times that the process died while running this message as a suspect.
    crashes: int = 0
    # For a message in a replay's trial batch, the consumer reports the outcome under this number.
    ticket: int = 0
    # The identity of the rule that each count in `charged` belongs to. Without these, the counts go by position.
    rules: tuple[int, ...] = ()
    # Times that its handler got stuck, since the last try that ended.
    stuck: int = 0

    def under(self, rules: tuple[int, ...]) -> "Tries":
        """The same counts, arranged for a policy whose rules have these identities."""
        if self.rules == rules[: len(self.rules)]:
            return self
        counts = dict(zip(self.rules, self.charged, strict=False))
        return replace(self, charged=tuple(counts.get(rule, 0) for rule in rules), rules=rules)

    def climbed(self, rule: int) -> int:
        """How many tries are charged under the rule at that position in the policy."""
        return self.inherited + (self.charged[rule] if rule < len(self.charged) else 0)

    def after_failure(self, rule: int | None, rules: tuple[int, ...] = ()) -> "Tries":
        """Returns the counts with one more failed try.

        It is charged to position `rule` of `rules`, or free if that is `None`.
        """
        charged = list(self.charged)
        if rule is not None:
            charged += [0] * (rule + 1 - len(charged))
            charged[rule] += 1
        return Tries(self.failed + 1, tuple(charged), self.inherited, self.crashes, self.ticket, rules[: len(charged)])


UNTRIED = Tries()


class Origin(Struct, frozen=True):
    """Where a message first failed, as far as that is known."""

    source: str
    partition: int | None = None
    position: int | None = None
    published_at: float | None = None

    @property
    def id(self) -> str:
        """The place as a message's id, or "" if its position is not known."""
        return "" if self.position is None else f"{self.source}:{self.partition or 0}:{self.position}"


class Shard:
    """A partition or queue, for the length of one assignment. Adapters subclass it to add their own state."""

    def __init__(self, source: str, partition: int | None = None, *, retry: bool = False) -> None:
        self.source = source
        self.partition = partition
        self.retry = retry
        # The most deliveries that the broker lets be unsettled at once.
        self.max_unsettled = sys.maxsize
        # The engine keeps these: whether work may still start, and how many messages and bytes it holds.
        self.owned = True
        self.held_count = 0
        self.held_size = 0

    def __str__(self) -> str:
        return self.source if self.partition is None else f"{self.source}[{self.partition}]"

    def message_id(self, delivery: "Delivery") -> str:
        """An id that is the same in every delivery, retry and replay. It is the message's first place in a log.

        An adapter whose positions change from one delivery to the next overrides this.
        """
        return (delivery.origin and delivery.origin.id) or f"{self.source}:{self.partition or 0}:{delivery.position}"

    def envelope(self, delivery: "Delivery") -> Envelope:
        """The timestamp, routing key and properties with which the message was first published.

        It is called only for a handler that asks for the `Message`. An adapter whose broker has these overrides it.
        """
        return None, None, NO_PROPERTIES


class Delivery(Struct, gc=False, eq=False):
    """A fetched message. The collector does not see it, so a shard that lists its deliveries must clear that list."""

    shard: Shard
    # The offset, row or tag.
    position: int
    key: bytes | None
    body: bytes | None
    # The headers as first published. A retry's failure record has been taken out of them.
    headers: HeaderPairs
    # Bytes of key, body and headers.
    size: int
    # The adapter keeps whatever it needs here.
    raw: Any = None

    # The feed sets these from the message's `History`.
    tries: Tries = UNTRIED
    # The epoch time before which it must not run, or 0. The engine does the waiting.
    due: float = 0.0
    replayed: bool = False
    # Whether the message is suspected of crashing the process, and so must be marked before it runs.
    suspect: bool = False
    origin: Origin | None = None

    # The engine sets these.
    lane: Hashable = None
    state: Any = None
    # The parked lane that it was read back from, if it did not come from the feed.
    parked_in: Any = None
    # How many tries had begun when a batch that held it last failed like an outage, or 0. With -1 it runs alone.
    failed_in_batch: int = 0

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
    """Returns an empty failure, for a replay or a message that was published straight to a dead-letter queue."""
    return Failure("", "", "", "", Tries(ticket=ticket) if ticket else UNTRIED, None)


class FailureRecord(Struct, frozen=True):
    """What travels with the copy of a failed or replayed message. Each adapter has its own encoding of it."""

    # This is `None` in a record that another client, or the broker itself, wrote.
    route: Route | None
    failure: Failure
    # This is `None` when writing a replay, which keeps the letter's origin, and in a record that has no origin.
    origin: Origin | None = None
    # Whether the message has been replayed since it was published.
    replayed: bool = False
    # The name of the consumer that sent the copy, or "" if the record does not say.
    consumer: str = ""
    # How much to write. A copy that is too large is sent again with less: see `shared/failures.py`.
    detail: Detail = "all"


class History(Struct):
    """The facts that a broker holds about a delivery's past. `shared/history.py` decides what they mean."""

    # What a message from a retry destination carries.
    record: FailureRecord | None = None
    # What `Receiver.annotate` last stored.
    tries: Tries | None = None
    suspect: bool = False
    # How many times a process has died, or been put out of its group, with this message unfinished.
    unclean_ends: int = 0
    # Whether it is a dead letter that another tool has sent back to the source.
    returned: bool = False


class Batch(NamedTuple):
    """What one fetch returns."""

    deliveries: Sequence[Delivery] = ()
    # Only deliveries that have a history are listed. That includes every message from a retry destination.
    histories: Sequence[tuple[Delivery, History]] = ()


class Letter(Struct, frozen=True):
    """A message at the invalid or error destination. Its `id` is the same in every listing."""

    id: str
    kind: LetterKind
    key: bytes | None
    body: bytes | None
    # The headers as first published, without the failure record.
    headers: HeaderPairs
    failure: Failure
    origin: Origin
    # What `Message.id` was when it failed, or "" if that is not known.
    message_id: str = ""


class RawLetter(Struct, gc=False):
    """A dead letter that has been fetched but not read, since reading it costs more than moving it."""

    # The id is the same in every scan.
    id: str
    # The kind of the destination that holds it.
    kind: LetterKind
    # The adapter keeps whatever it needs here.
    raw: Any
    # Whether other consumers may send their letters to that destination too.
    shared: bool = False


class LetterContent(NamedTuple):
    """What an adapter reads from a dead letter."""

    # The message as first published, without the failure record.
    message: Record
    record: FailureRecord | None
    # The epoch time at which the broker stored the letter, if it says.
    stored_at: float | None = None
    # The message's id, which only an adapter that overrides `Shard.message_id` gives.
    message_id: str | None = None
