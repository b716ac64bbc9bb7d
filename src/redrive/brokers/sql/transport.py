"""The broker port, on the tables of a database."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from functools import partial

from redrive.brokers.port import Capabilities, Findings, Lag, Listener, Receiver, Resource, Transport
from redrive.brokers.records import Delivery, FailureRecord, LetterContent, Origin, RawLetter, Record
from redrive.brokers.seeking import Seek
from redrive.brokers.shared.confirmations import failed
from redrive.brokers.shared.parking.reading import few_at_a_time
from redrive.brokers.sql import topology
from redrive.brokers.sql.consuming.group import join_group
from redrive.brokers.sql.consuming.receiver import SqlReceiver
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import (
    NO_SENDER,
    SLOTS,
    TOPIC_SPAN,
    StoredFailure,
    StoredMessage,
    decode_message,
    first_row,
)
from redrive.brokers.sql.letters import delete_letters, read_letter, scan_letters
from redrive.brokers.sql.parking import read_lots
from redrive.brokers.sql.publisher import Publisher, Target
from redrive.brokers.sql.seeking import seek
from redrive.brokers.sql.store import SqlStore
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.errors import ConfigError, TooLarge, Unroutable

_HOW_TO_APPLY = "Run `redrive topology TARGET apply`."
_OLDEST_PENDING = f"""SELECT min((SELECT published_at FROM redrive_messages WHERE id = (
    SELECT message FROM redrive_pending
    WHERE queue = $1 AND message > r.topic * {TOPIC_SPAN} AND message < (r.topic + 1) * {TOPIC_SPAN}
    ORDER BY message LIMIT 1))) FROM redrive_routes r WHERE r.queue = $1"""


class SqlTransport(Transport):
    """A subclass reads its URL and supplies the database."""

    capabilities = Capabilities(schedules=True, rewinds=True)

    def __init__(self, database: Database) -> None:
        self.database = database
        self._publisher = Publisher(database)
        self.store = SqlStore(database, self._publisher)
        self._wall = database.clock.wall
        self._max_message_bytes = database.options.max_message_bytes
        # `forward` cannot wait for a query, and always follows a `receive` or a `scan` that has filled this.
        self._queues: dict[tuple[str, str], topology.Queue] = {}

    async def open(self) -> None:
        if self._publisher.is_open:
            return
        await self.database.connect()
        self._publisher.is_open = True

    async def close(self) -> None:
        if self._publisher.is_open:
            await self._publisher.close()
            await self.database.close()

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        return topology.plan(subscriptions)

    async def ensure(self, subscriptions: Sequence[Subscription], *, create: bool) -> Findings:
        faults = []
        for subscription in subscriptions:
            faults += await topology.ensure(self.database, subscription, create=create)
        return Findings(faults=list(dict.fromkeys(faults)))

    async def lag(self, subscription: Subscription, *, ages: bool) -> Lag:
        """Nothing unsettled is ever pruned, so there is no retention to run out."""
        if not (queue := await self._find_queue(subscription)):
            raise ConfigError(f"{subscription.group} has never consumed {subscription.name} here. Run the app once.")
        count = await self.database.backlog(queue.id)
        if not ages:
            return Lag(count)
        ((oldest,),) = await self.database.query(_OLDEST_PENDING, queue.id)
        return Lag(count, max(await self.database.now() - oldest, 0.0) if oldest else 0.0)

    async def has_consumer(self, subscription: Subscription) -> bool:
        queue = await self._find_queue(subscription)
        members = await self.database.query("SELECT presence FROM redrive_members WHERE queue = $1", queue and queue.id)
        return await self.database.any_alive([presence for (presence,) in members])

    def send(self, destination: Address, record: Record) -> asyncio.Future[None]:
        size = len(record.body or b"") + len(record.key or b"")
        for name, value in record.headers:
            size += len(name) + len(value or b"")
        if size > self._max_message_bytes:
            return self._refuse_size(size)
        stored = StoredMessage(record.key, record.body, tuple(record.headers), self._wall())
        return self._publisher.append(name_of(destination), stored)

    def forward(
        self,
        subscription: Subscription,
        message: Delivery | RawLetter,
        record: FailureRecord,
        body: bytes | None = None,
    ) -> asyncio.Future[None]:
        if body and len(body) > self._max_message_bytes:
            return self._refuse_size(len(body))
        if not (queue := self._queues.get((subscription.name, subscription.group))):
            return failed(Unroutable(f"{subscription.group} has no queue yet. {_HOW_TO_APPLY}"))
        row, stored = message.raw if isinstance(message, Delivery) else (message.raw[0], decode_message(message.raw[2]))
        if isinstance(message, Delivery) and not message.shard.retry:
            # The origin leaves out the slot, which changes with the consumer's order.
            origin, first = Origin(subscription.name, None, message.position, stored.published_at), None
        else:
            origin = stored.moved.origin if stored.moved else Origin(subscription.name, None, None, stored.published_at)
            first = first_row(row, stored.moved)
        moved = StoredFailure(record.failure, origin, record.replayed, first)
        copy = StoredMessage(stored.key, stored.body if body is None else body, stored.headers, self._wall(), moved)
        route = record.route or "retry"
        target = Target(name_of(subscription.destination(route)), queue.id, route)
        return self._publisher.append(target, copy, record.failure.due)

    async def receive(
        self, subscription: Subscription, listener: Listener, *, retries: bool, previous: Receiver | None
    ) -> Receiver | None:
        if retries:
            return None
        faults = await topology.ensure(self.database, subscription, create=self.database.settings.declare)
        if faults or not (queue := await self._find_queue(subscription)):
            raise ConfigError(f"{' '.join(faults)} {_HOW_TO_APPLY}")
        self._publisher.start_pruning()
        return SqlReceiver(self.database, subscription, await join_group(self.database, subscription, queue), listener)

    async def scan(
        self, subscription: Subscription, ids: Collection[str] | None
    ) -> AsyncGenerator[Sequence[RawLetter]]:
        queue = await self._find_queue(subscription)
        sender = queue.id if queue else NO_SENDER
        async with aclosing(scan_letters(self.database, subscription, sender, ids)) as batches:
            async for batch in batches:
                yield batch

    def seek(self, subscription: Subscription, to: float, *, exclusive: bool) -> AbstractAsyncContextManager[Seek]:
        return seek(self.database, subscription, to, exclusive=exclusive)

    async def read_lots(
        self, subscription: Subscription, wanted: Collection[bytes] = ()
    ) -> AsyncGenerator[Mapping[bytes, bytes]]:
        if queue := await self._find_queue(subscription):
            async for lot in few_at_a_time(range(SLOTS), partial(read_lots, self.database, queue.id, wanted)):
                yield lot

    def read(self, subscription: Subscription, letter: RawLetter) -> LetterContent:
        return read_letter(subscription, letter)

    async def delete(self, subscription: Subscription, letters: Sequence[RawLetter]) -> None:
        await delete_letters(self.database, letters)

    def _refuse_size(self, size: int) -> asyncio.Future[None]:
        limit = self._max_message_bytes
        return failed(TooLarge(f"The message has {size:,} bytes; the option max_message_bytes is {limit:,}."))

    async def _find_queue(self, subscription: Subscription) -> topology.Queue | None:
        if queue := await topology.find_queue(self.database, subscription.name, subscription.group):
            self._queues[subscription.name, subscription.group] = queue
        return queue
