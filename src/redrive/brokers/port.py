"""What a broker's adapter implements. Adapters report facts and move bytes; `shared/` decides what the facts mean.

Every method is called on the event loop and must not block it. An adapter calls its listener there too.
"""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from redrive.brokers.records import Batch, Delivery, FailureRecord, LetterContent, RawLetter, Record, Shard
from redrive.brokers.seeking import Seek
from redrive.brokers.subscription import Address, Subscription
from redrive.clock import Clock
from redrive.errors import ConfigError
from redrive.telemetry.health import Health


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a broker can do. These drive the refusals at start-up, and the choice of conformance tests."""

    # Whether it delivers a key's messages in the order in which they were published.
    keeps_order: bool = True
    # Whether several processes can work at once on a source whose keys are kept in order.
    shares_keys: bool = True
    # Whether `Receiver.annotate` stores all of a message's tries, and not only its crashes.
    keeps_tries: bool = True
    # Whether another process can reach it by its URL.
    spans_processes: bool = True
    # Whether a topic and a queue of one name are different places. Elsewhere an address is only its name.
    typed_addresses: bool = False
    # Whether its messages have a routing key and AMQP's properties.
    amqp_envelope: bool = False
    # Whether it gives each shard of an ordered source a `ParkingLot`. If not, consumers need `park_for=0`.
    parks: bool = True
    # Whether it holds each retry until its own due time, so that it needs no destination for each delay.
    schedules: bool = False
    # Whether a source may be a pattern. The transport then has `list_topics` and the two methods after it.
    patterns: bool = False
    # Whether a source can keep settled messages, so that `Transport.seek` can move a group in it.
    rewinds: bool = False
    # The longest delay of a retry, in seconds.
    max_delay: float | None = None
    # If it cannot hold redrive's own records, the reason as a clause. The app then needs `--state`.
    no_store_because: str | None = None


@dataclass(frozen=True, slots=True)
class Resource:
    """A topic, queue, exchange or binding that an app needs."""

    kind: str
    name: str
    purpose: str
    settings: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Findings:
    """How a broker differs from the plan. `faults` stop start-up. `notes` are promises given up, or not verified."""

    faults: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Lag:
    """What a group has yet to settle, retries included. `None` is what this broker cannot tell."""

    count: int
    oldest_age: float | None = None
    # Of the message that is nearest to being deleted unsettled: its age over its topic's retention.
    retention_used: float | None = None
    # The count leaves out what consumers hold, and retries that the broker is moving between its queues.
    waiting_only: bool = False


# The seconds for which a log of heartbeats keeps its entries. Charts show an hour.
HEARTBEAT_RETENTION = 3900


class Log(NamedTuple):
    """The name of one append-only log in a store.

    Audit and control logs are kept for good. A journal may lose old entries, and heartbeats must lose them.
    """

    # The name of the consumer or the app that it belongs to.
    owner: str
    kind: Literal["audit", "journal", "control", "heartbeats"]
    # That consumer's source, or one of that app's. The log must be at least as durable.
    source: str

    @classmethod
    def of(cls, subscription: Subscription, kind: Literal["audit", "journal"]) -> "Log":
        """The consumer's log of that kind."""
        return cls(subscription.consumer, kind, subscription.name)

    @property
    def name(self) -> str:
        """What to call its topic or stream."""
        return f"{self.owner}.{self.kind}"


class Entry(NamedTuple):
    """One entry of a log. Positions are above zero and rise, though not always by one."""

    position: int
    data: bytes


class Lease(Protocol):
    """An exclusive right, which ends with its holder's process or soon after. The store renews it."""

    @property
    def held(self) -> bool:
        """False once someone else may have it."""

    async def release(self) -> None:
        """Gives it up. It never raises."""


class Store(ABC):
    """Where redrive keeps its own records. Methods raise `BrokerUnreachable`, `PublishError` or `ConfigError`."""

    def plan(self, log: Log) -> list[Resource]:
        """What must exist on the broker to hold the log. Does no I/O."""
        return []

    @abstractmethod
    async def ensure(self, log: Log, *, create: bool) -> None:
        """Creates a missing log if told to. Raises `ConfigError`, with the way out, if it still cannot be used."""

    @abstractmethod
    def append(self, log: Log, data: bytes) -> Future[None]:
        """As `Transport.send`. It may fail unless `ensure`, `lease` or `Transport.ensure` has seen to the log."""

    @abstractmethod
    def read(
        self, log: Log, *, after: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Sequence[Entry]]:
        """The entries past position `after`, in batches, up to the last one confirmed before the call.

        A log that does not exist is empty. With `last` it skips all but about that many of the newest entries. With
        `follow` it goes on to wait for more.
        """

    @abstractmethod
    async def lease(self, log: Log) -> Lease | None:
        """Creates the log if need be and takes its lease, or returns `None` within seconds if someone else holds it."""


class ParkingLot(ABC):
    """A table of records for one shard of a source, at least as durable as that source, with no retention.

    It goes with the shard from owner to owner. A key is up to about 1 KB. It is only ever given one value, though it
    may be put twice. Methods raise `BrokerUnreachable`, `PublishError` or `ConfigError`, and are then called again.
    """

    @abstractmethod
    def keys(self) -> Collection[bytes]:
        """The keys that it held when the shard was assigned, in any order. It is called once."""

    @abstractmethod
    def put(self, key: bytes, value: bytes) -> Future[None]:
        """As `Transport.send`. A value may be empty, and it must take a chunk of the source's largest message."""

    @abstractmethod
    async def get(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        """The value of each key, or `None` where an earlier owner has deleted it since."""

    @abstractmethod
    async def delete(self, keys: Sequence[bytes]) -> None:
        """Returns once no later owner can find them. It passes over keys that it does not hold."""

    @abstractmethod
    def pack(self, delivery: Delivery) -> bytes:
        """What it takes to make the delivery's `raw` again, besides its position, key, body and headers."""

    @abstractmethod
    def unpack(self, packed: bytes, delivery: Delivery) -> Any:
        """The `raw` of a message that has come back, for `Transport.forward` and `Shard.message_id`.

        Such a delivery has `parked_in` set. Its original is long settled, so it is never given to the receiver.
        """


class Listener(Protocol):
    """What a receiver reports to. Once its receiver is closed, it ignores every call."""

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot] | None = None) -> None:
        """Call before their first delivery. Each assignment needs new `Shard` objects, which start unpaused.

        Unless the order is "none", each shard of the source comes with its lot, which nobody else may now use. It must
        work until `revoked` or `lost` has returned. Without `Subscription.parks`, a lot that is missing is left out.
        With the order "none", give the lots that an earlier order has left records in, and the engine empties them.
        """

    async def revoked(self, shards: Collection[Shard]) -> None:
        """Returns once their work is finished or cancelled, and passed to `settle` or `annotate`. Then hand them over.

        Running handlers get the app's grace period. Deliveries of these shards that are still on their way are dropped.
        """

    async def lost(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        """As `revoked`, but they are already someone else's, so their handlers are cancelled at once.

        A broker that leases single messages names the `deliveries` whose leases ran out, and all later ones that
        must keep their order behind those. Under a partition's or a function's order, that is all later ones.
        """

    def arrived(self) -> None:
        """There may be something to fetch."""

    def ended(self, error: Exception | None = None) -> None:
        """The receiver cannot go on. It is closed, and the transport is asked for another.

        With no error its shards are revoked first. With `BrokerUnreachable` they are lost, and readiness names the
        cause until the next receiver has joined. Any other error stops the app.
        """


class Receiver(ABC):
    """One stay in a consumer's group. It keeps its place however long the engine goes without fetching.

    It is given only deliveries of its own shards, and none after `revoked` or `lost` has returned for their shard.
    """

    @abstractmethod
    async def fetch(self, count: int, size: int) -> Batch:
        """The deliveries at hand, in each shard's order: up to about `count` and `size` bytes.

        It does not wait for messages. After an empty batch it is called again when `Listener.arrived` has been.
        Only one call is in progress at a time. Raising stops the app.
        """

    @abstractmethod
    def settle(self, deliveries: Sequence[Delivery]) -> None:
        """These are finished, and need never be delivered again. Make that durable soon, in batches.

        A crash may forget the latest settlements, but never a key's earlier one while keeping its later one.
        """

    @abstractmethod
    def annotate(self, delivery: Delivery) -> None:
        """Its `tries` or `suspect` changed. Store them with the next batch, for its next `History`.

        A suspect that is no longer one starts again with no unclean ends.
        """

    @abstractmethod
    async def flush(self) -> None:
        """Returns once all that was settled or annotated is durable, or its shard is lost. Retries by itself."""

    @abstractmethod
    def pause(self, shard: Shard, paused: bool) -> None:
        """Leaves the shard out of fetches because its look-ahead is full, or takes it in again."""

    @abstractmethod
    async def close(self, *, clean: bool) -> None:
        """Flushes and leaves the group, in bounded time. Unsettled messages return with no try spent.

        The engine has let go of its shards by now. With `clean` false, leave what a crash would.
        """


@dataclass(frozen=True, slots=True)
class TransportSettings:
    """What a transport is built from."""

    url: str
    options: Mapping[str, Any]
    health: Health
    clock: Clock
    # With this false it creates nothing, not even a topic that is published to.
    declare: bool = True
    # Given with `--state`. The transport then neither plans nor creates logs of its own.
    state: Store | None = None
    # Whether the event loop serves this transport alone, which may then block it for a millisecond at a time.
    owns_loop: bool = False


class Transport(ABC):
    """One process's connection to a broker. The entry-point group `redrive.brokers` maps a URL's scheme to it.

    Its async methods raise `BrokerUnreachable` within seconds when the broker does not answer, or else `ConfigError`.
    """

    # What to call this kind of broker. For a bundled one, it is also the keyword of `App(...)` that takes its options.
    name: ClassVar[str]
    capabilities: Capabilities
    # The broker's own store, if it can hold one.
    store: Store | None = None

    @abstractmethod
    def __init__(self, settings: TransportSettings) -> None:
        """Does no I/O, and raises `ConfigError` for a bad URL or option."""

    @abstractmethod
    async def open(self) -> None:
        """Connects. After a failure it may be called again."""

    @abstractmethod
    async def close(self) -> None:
        """Waits a bounded time for outstanding sends. Its receivers are closed by now. Safe to call when not open."""

    @abstractmethod
    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        """What the subscriptions need. Does no I/O. Raises `ConfigError` for what this broker cannot honour."""

    def definitions(self, subscriptions: Sequence[Subscription], logs: Sequence[Log] = ()) -> dict[str, Any]:
        """The plan and these logs as a definitions file to import. Does no I/O. Most brokers have no such format."""
        raise ConfigError("--definitions is RabbitMQ's format. Give an amqp:// broker, or use --json.")

    @abstractmethod
    async def ensure(self, subscriptions: Sequence[Subscription], *, create: bool) -> Findings:
        """Compares the plan with the broker, after creating what is missing if told to. Many may do so at once."""

    @abstractmethod
    async def lag(self, subscription: Subscription, *, ages: bool) -> Lag:
        """Needs no running consumer, and joins no group. Without `ages`, only the count is wanted.

        A message that moves from the source to a retry destination meanwhile must be counted at least once.
        """

    @abstractmethod
    async def has_consumer(self, subscription: Subscription) -> bool:
        """Whether some process seems to be reading the retry destination, and so would receive a replay."""

    async def list_topics(self) -> Collection[str]:
        """The name of every topic that this user may see."""
        raise NotImplementedError

    async def until_topics_change(self, known: Collection[str]) -> None:
        """Returns once `list_topics` may have another answer than `known`. A broker that cannot tell waits a while."""
        raise NotImplementedError

    async def has_read_retries(self, subscription: Subscription) -> bool:
        """Whether this group is known to have read the retry destination, whose source has been deleted."""
        return False

    @abstractmethod
    def send(self, destination: Address, record: Record) -> Future[None]:
        """Queues the record behind those sent before it. The future ends when the record is durable.

        It fails with a `PublishError` in bounded time. Callers never cancel it, so a batch may share one future.
        """

    @abstractmethod
    def forward(
        self,
        subscription: Subscription,
        message: Delivery | RawLetter,
        record: FailureRecord,
        body: bytes | None = None,
    ) -> Future[None]:
        """As `send`, for a byte-exact copy to the destination of `record.route`, with `record` in place of any other.

        A `RawLetter` is being replayed, and `body` may replace its own. A retry must not be delivered to another
        group, nor wait behind one with a much longer `record.failure.delay`. It may be delivered before it is due.
        """

    @abstractmethod
    async def receive(
        self, subscription: Subscription, listener: Listener, *, retries: bool, previous: Receiver | None
    ) -> Receiver | None:
        """Joins the group, to read the source or else the retry destinations. `previous` is the one that ended.

        It returns `None` where there is nothing to read, as when the source's receiver reads the retries too.
        """

    @abstractmethod
    def scan(self, subscription: Subscription, ids: Collection[str] | None) -> AsyncGenerator[Sequence[RawLetter]]:
        """The invalid and error destinations as they stood when it began, without consuming or reordering them.

        With `ids`, it may pass over letters that have none of them.
        """

    def seek(self, subscription: Subscription, to: float, *, exclusive: bool) -> AbstractAsyncContextManager[Seek]:
        """Counts a move of the group to its source's first message since the epoch time `to`. Retries do not move.

        Only an `exclusive` one may be applied. That raises `GroupInUse` unless it can keep every process from reading
        the source between the counting and the move. A source that keeps no history raises `ConfigError`.
        """
        raise NotImplementedError("A transport with the capability `rewinds` must implement this.")

    async def read_lots(
        self, subscription: Subscription, wanted: Collection[bytes] = ()
    ) -> AsyncGenerator[Mapping[bytes, bytes]]:
        """Yields the records of each of the consumer's parking lots, whether or not it has an owner, changing nothing.

        Values may be left empty, except those of the `wanted` keys. The lots together may not fit in memory.
        """
        return
        yield

    @abstractmethod
    def read(self, subscription: Subscription, letter: RawLetter) -> LetterContent:
        """Decodes a letter. It never raises, whatever wrote the letter."""

    @abstractmethod
    async def delete(self, subscription: Subscription, letters: Sequence[RawLetter]) -> None:
        """No later scan shows them. They are from the latest batch of a scan that is still open."""
