"""The public `Outbox` class, and the list of the outboxes that this process is relaying."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from redrive.app import App
from redrive.brokers.subscription import Address
from redrive.codecs import Codec, Json
from redrive.codecs.waiting import after_lookups, after_lookups_sync
from redrive.errors import ConfigError, Unavailable
from redrive.message import HeadersLike
from redrive.outbox.background import in_background, keep_trying
from redrive.outbox.errors import Contention, store_errors
from redrive.outbox.events import OutboxEvent, OutboxSnapshot, Outgoing, State, pack, to_outbox_event
from redrive.outbox.relay import Relay
from redrive.outbox.stores import outbox_store
from redrive.telemetry.health import Health
from redrive.values import Duration, seconds, whole_number

if TYPE_CHECKING:
    from sqlalchemy import MetaData, Table

_JSON = Json()
_MEASURE_EVERY = 2.0
_SHUTDOWN_TIMEOUT = 3.0
_TROUBLE_FIRST: tuple[State, ...] = ("set_aside", "deferred", "behind", "ready")

_relaying: dict["Outbox", None] = {}


def live_outboxes() -> list["Outbox"]:
    """The outboxes that this process is relaying. Each one's `latest` snapshot is a few seconds old at most."""
    return list(_relaying)


class Outbox:
    """Events that are sent if, and only if, the transaction that added them commits.

    `database` is the URL of the SQLite or PostgreSQL database that your transactions write to, Django's connection
    to it, or Firestore's `AsyncClient`. Building one does no I/O. `async with outbox:` creates its table and, on
    leaving, disconnects.

    Of the processes that relay it, one holds a lease and sends. If that one dies, another takes over after `lease`,
    which is 5 seconds unless given, or 15 on Firestore.
    """

    def __init__(self, database: Any, *, table: str = "redrive_outbox", lease: Duration | None = None) -> None:
        self.name = table
        self.latest = OutboxSnapshot(table, 0, 0.0, 0, 0)
        # When the count that is under way was begun, in monotonic time. A database that is down leaves it unfinished.
        self.counting_since: float | None = None
        self._store = outbox_store(database, table)
        self._lease = self._store.lease if lease is None else seconds(lease, "lease")
        if self._lease < 1:
            raise ConfigError(
                f"lease must be at least 1 second, or relays would keep taking it from each other; got {lease!r}."
            )
        self._relay: Relay | None = None

    async def __aenter__(self) -> Self:
        try:
            with store_errors():
                await self._store.prepare()
        except BaseException:
            await self._store.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._store.close()

    def ddl(self) -> list[str]:
        """The SQL statements that create the table and `redrive_tables`, for a migration of your own."""
        return self._store.ddl()

    def sqlalchemy_table(self, metadata: "MetaData") -> "Table":
        """Adds the table and `redrive_tables` to `metadata`, so that your own migrations create them."""
        return self._store.sqlalchemy_table(metadata)

    async def add(
        self,
        transaction: Any,
        destination: Address,
        value: Any,
        *,
        key: str | bytes | None = None,
        headers: HeadersLike | None = None,
        codec: Codec = _JSON,
        delay: Duration | None = None,
    ) -> None:
        """Adds an event, to be published once `transaction` commits.

        That is one of asyncpg, async psycopg, async SQLAlchemy or Firestore. `delay` counts from this call.
        """
        await self.add_all(transaction, [Outgoing(destination, value, key, headers, codec, delay=delay)])

    async def add_all(self, transaction: Any, events: Iterable[Outgoing]) -> None:
        """Adds several events. In SQL this is one statement, however many they are."""
        await self._store.add(transaction, [await after_lookups(partial(pack, event)) for event in events])
        if relay := self._relay:
            relay.expect_events()

    def add_sync(
        self,
        transaction: Any,
        destination: Address,
        value: Any,
        *,
        key: str | bytes | None = None,
        headers: HeadersLike | None = None,
        codec: Codec = _JSON,
        delay: Duration | None = None,
    ) -> None:
        """Does what `add` does, for Django and the other blocking clients, from any thread."""
        self.add_all_sync(transaction, [Outgoing(destination, value, key, headers, codec, delay=delay)])

    def add_all_sync(self, transaction: Any, events: Iterable[Outgoing]) -> None:
        """Does what `add_all` does, for the clients that `add_sync` takes."""
        self._store.add_sync(transaction, [after_lookups_sync(partial(pack, event)) for event in events])
        if relay := self._relay:
            relay.expect_events()

    @asynccontextmanager
    async def relaying(self, app: App) -> AsyncIterator[Self]:
        """Sends events through `app` while open. Open it in the app's lifespan, or while the app is running.

        Entering waits for the database and creates the table. Leaving sends what is ready, for a few seconds at most.
        """
        if self._relay:
            raise ConfigError(f"The outbox {self.name!r} is already being relayed in this process.")
        health = Health()
        relay = self._relay = Relay(self.name, self._store, app, health, self._lease)
        try:
            await keep_trying(health, f"The start of {self.name}", self._store.prepare, (Contention, Unavailable))
            _relaying[self] = None
            try:
                sending = asyncio.ensure_future(relay.run())
                async with in_background(relay.keep_lease(), self._keep_measuring(relay, health), _join(sending)):
                    yield self
                    relay.stop_when_empty()
                    await asyncio.wait([sending], timeout=_SHUTDOWN_TIMEOUT)
            finally:
                del _relaying[self]
                with suppress(Exception):  # The lease then runs out by itself.
                    await asyncio.wait_for(relay.resign(), _SHUTDOWN_TIMEOUT)
        finally:
            self._relay = None
            health.close()
            await self._store.close()

    async def snapshot(self) -> OutboxSnapshot:
        """Counts the unsent events now."""
        with store_errors():
            depth, oldest, deferred, set_aside = await self._store.measure()
        age = 0.0 if oldest is None else max(time.time() - oldest, 0.0)
        self.latest = OutboxSnapshot(self.name, depth, age, deferred, set_aside)
        return self.latest

    async def events(self, *states: State, limit: int = 100) -> list[OutboxEvent]:
        """Unsent events in these states; by default in any, those in trouble first."""
        whole_number(limit, "limit", least=1)
        found: list[OutboxEvent] = []
        with store_errors():
            for state in states or _TROUBLE_FIRST:
                if len(found) < limit:
                    found += map(to_outbox_event, await self._store.oldest(state, limit - len(found)))
        return found

    async def retry(self, id: str) -> bool:
        """Has the relay try a set-aside or deferred event again. False if there is none with this id."""
        with store_errors():
            return await self._store.decide(id, "deferred")

    async def discard(self, id: str) -> bool:
        """Has the relay delete a set-aside or deferred event and go on with its key. False if there is none."""
        with store_errors():
            return await self._store.decide(id, "discarded")

    async def _keep_measuring(self, relay: Relay, health: Health) -> None:
        while True:
            began = self.counting_since = time.monotonic()
            if not (await keep_trying(health, f"The count of {self.name}", self.snapshot)).deferred:
                health.clear(relay.refusals)
            self.counting_since = None
            # Counting a deep backlog must not take much time from sending it.
            await asyncio.sleep(
                max(_MEASURE_EVERY, 10 * self._store.longest_poll, min(20 * (time.monotonic() - began), 30))
            )


async def _join(task: asyncio.Task[None]) -> None:
    await task
