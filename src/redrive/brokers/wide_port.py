"""The wide port, which serves until every adapter implements `port.py`.

Every method is called on the event loop and must not block it. A broker calls its listener there too.
"""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Protocol

from redrive.brokers.port import Findings, Lag, Resource
from redrive.brokers.records import Delivery, Failure, Letter, Record, Route, Sealed, Shard
from redrive.brokers.subscription import Address, Subscription
from redrive.telemetry.health import Health


class Listener(Protocol):
    """The engine, as a feed sees it."""

    def assigned(self, shards: Collection[Shard]) -> None:
        """Call before their first delivery. Each assignment needs new `Shard` objects, which start unpaused."""

    async def revoked(self, shards: Collection[Shard], *, lost: bool) -> None:
        """Returns once their work is finished or cancelled and passed to `settle` or `remember`; then hand them over.

        Running handlers get the app's grace period, or none if the shards are already `lost`. A thread cannot be
        cancelled and is waited for. Deliveries of these shards that are still on their way are dropped.
        """


class Feed(ABC):
    """One consumer's stream of messages, from its source and its retry destinations.

    A feed outlives connection failures: it reports them to `Health`, declares its shards lost and recovers by itself.
    It keeps its place in the group however long the engine goes without fetching. It ignores stale deliveries.
    """

    @abstractmethod
    async def fetch(self, count: int, size: int) -> Sequence[Delivery]:
        """Waits for deliveries, and returns those at hand in each shard's order: up to about `count` and `size` bytes.

        Only one call is in progress at a time, and it is cancelled only to shut down. Raising stops the app.
        """

    @abstractmethod
    def settle(self, deliveries: Sequence[Delivery]) -> None:
        """These are finished, and need never be delivered again. Make that durable soon, in batches.

        A crash may forget the latest settlements, but never a key's earlier one while keeping its later one.
        """

    @abstractmethod
    def remember(self, delivery: Delivery) -> None:
        """Its `tries` or `suspect` changed. Store them with the next batch, where the broker can."""

    @abstractmethod
    async def flush(self) -> None:
        """Returns once all that was settled or remembered is durable, or its shard is lost. Retries by itself."""

    @abstractmethod
    async def forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        """Returns once a byte-exact copy, with `failure`, is confirmed at the route's destination.

        Raises if it is not; the engine tries again, and settles the original only afterwards.
        """

    @abstractmethod
    def pause(self, shard: Shard) -> None:
        """The shard's look-ahead is full: fetch from the others only."""

    @abstractmethod
    def resume(self, shard: Shard) -> None: ...

    @abstractmethod
    async def backlog(self) -> int:
        """About how many messages the whole group has yet to settle, retries included; 0 only if there are none.

        Raises `BrokerUnreachable` when the broker cannot say.
        """

    @abstractmethod
    async def close(self, *, clean: bool = True) -> None:
        """Flushes and leaves the group, in bounded time. Unsettled messages return with no try spent.

        The engine has drained by now. `clean=False` leaves what a crash would: for tests, and a feed left undrained.
        """


class LetterBox(ABC):
    """One consumer's dead letters, and the log of what was done with them. Building one does no I/O.

    Its methods raise `BrokerUnreachable`, `PublishError` or `ConfigError`. Close a generator that is left unfinished.
    """

    @abstractmethod
    def look(self, *, changing: bool = False, ids: Collection[str] | None = None) -> AsyncGenerator[Sequence[Sealed]]:
        """The invalid and error destinations as they stand, in batches, without consuming or reordering them.

        With `changing` it creates the log if need be, and waits until no other such look is in progress anywhere.
        Only then may `resend` and `remove` be called, and only for letters of the latest batch.
        With `ids`, it may pass over letters that have none of them.
        """

    @abstractmethod
    def read(self, sealed: Sealed) -> Letter:
        """Never raises, whatever wrote the letter."""

    @abstractmethod
    async def resend(self, letters: Sequence[Sealed], *, ticket: int = 0, body: bytes | None = None) -> None:
        """Returns once copies are confirmed at the retry destination, as replayed and with `Tries(ticket=ticket)`.

        They are byte-exact, unless `body` replaces theirs.
        """

    @abstractmethod
    async def remove(self, letters: Sequence[Sealed]) -> None:
        """No later look shows them."""

    @abstractmethod
    def write_log(self, entry: bytes) -> Future[None]:
        """As `Broker.publish`. The entry is kept for good."""

    @abstractmethod
    def read_log(self, *, follow: bool = False) -> AsyncGenerator[Sequence[bytes]]:
        """From the first entry to the last. With `follow`, it goes on to wait for more."""

    @abstractmethod
    async def attended(self) -> bool:
        """Whether a consumer seems to be running that would receive a replay."""


class Broker(ABC):
    """Building one does no I/O, and raises `ConfigError` for a bad URL or option.

    With `declare` false it creates nothing, not even a topic that is published to.
    """

    @abstractmethod
    def __init__(self, url: str, options: Mapping[str, Any], health: Health, *, declare: bool = True) -> None: ...

    @abstractmethod
    async def open(self) -> None:
        """Connects. Raises `BrokerUnreachable` within seconds and may be called again, or else `ConfigError`."""

    @abstractmethod
    async def close(self) -> None:
        """Waits a bounded time for outstanding publishes. Safe to call when not open."""

    @abstractmethod
    def publish(self, destination: Address, record: Record) -> Future[None]:
        """Queues the record behind those published before it. The future ends when the record is durable.

        It fails with a `PublishError` in bounded time. Callers never cancel it, so a batch may share one future.
        """

    @abstractmethod
    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        """What the subscriptions need. Does no I/O. Raises `ConfigError` for what this broker cannot honour."""

    @abstractmethod
    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        """Compares the plan with the broker, changing nothing."""

    @abstractmethod
    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        """Creates what is missing, then checks. Safe when several processes do so at once."""

    @abstractmethod
    async def lag(self, subscription: Subscription) -> Lag:
        """Needs no running consumer, and joins no group. Raises `BrokerUnreachable` or `ConfigError`."""

    @abstractmethod
    async def subscribe(self, subscription: Subscription, listener: Listener) -> Feed: ...

    def feed(self, subscription: Subscription) -> Any:
        return _LateFeed(self, subscription)

    @abstractmethod
    def letter_box(self, subscription: Subscription) -> LetterBox: ...

    async def dead_letters(self, subscription: Subscription) -> AsyncGenerator[Sequence[Letter]]:
        box = self.letter_box(subscription)
        async with aclosing(box.look()) as batches:
            async for batch in batches:
                yield [box.read(sealed) for sealed in batch]


class _LateFeed:
    def __init__(self, broker: Broker, subscription: Subscription) -> None:
        self._broker, self._subscription = broker, subscription

    async def start(self, owner: Any) -> None:
        self._owner = owner
        self._feed = await self._broker.subscribe(self._subscription, self)

    def assigned(self, shards: Collection[Shard]) -> None:
        self._owner.assigned(shards)

    async def revoked(self, shards: Collection[Shard], *, lost: bool) -> None:
        await (self._owner.lost if lost else self._owner.revoked)(shards)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__["_feed"], name)
