"""One consumer's messages, from its source queue and its retry queue."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from redrive.brokers.rabbitmq.consuming.evidence import Evidence
from redrive.brokers.rabbitmq.consuming.forwarder import Forwarder
from redrive.brokers.rabbitmq.consuming.journal import Journal
from redrive.brokers.rabbitmq.consuming.lag import count_waiting
from redrive.brokers.rabbitmq.consuming.reader import Reader, unfetched
from redrive.brokers.rabbitmq.consuming.session import Session
from redrive.brokers.rabbitmq.consuming.stream import StreamSession
from redrive.brokers.rabbitmq.publishing.publisher import Publisher
from redrive.brokers.rabbitmq.topology.comparison import is_priority_queue
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import QueueSpec
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.errors import NOT_FOUND, Closed
from redrive.brokers.rabbitmq.wire.inbox import Inbox
from redrive.brokers.rabbitmq.wire.link import Link
from redrive.brokers.records import Delivery, Failure, Route, Shard
from redrive.brokers.wide_port import Feed, Listener
from redrive.telemetry.health import Health

_MOST_PREFETCH = 65_535
_ORDERED_PREFETCH = 10_000
_LEAST_PRIORITY_PREFETCH = 16
_CLOSE_TIMEOUT = 5.0
_SECOND_LOOK = 0.2
# How long after its delay a retry is still awaited. Another process may have taken it.
_RETRY_GRACE = 3.0


class RabbitFeed(Feed):
    def __init__(self, layout: Layout, link: Link, publisher: Publisher, health: Health, prefetch: int | None) -> None:
        self._layout = layout
        self._link = link
        self._publisher = publisher
        self._health = health
        self._prefetch = prefetch
        self._has_priorities = False
        self._forwarder = Forwarder(layout, link, publisher, health)
        self._readers: list[Reader] = []
        self._arrived = asyncio.Event()
        # Between a delay queue and the retry queue, a message is counted in neither.
        self._retries_away = 0
        self._retries_due = 0.0

    async def start(self, listener: Listener, *, declare: bool) -> None:
        layout = self._layout
        self._has_priorities = await is_priority_queue(self._link.require(), layout.source)
        name = layout.journal.name if await self._usable(layout.journal) else None
        self._journal = Journal(name, self._link, self._publisher, self._health)
        self._evidence = Evidence(self._journal, self._health)
        shared = listener, self._link, self._evidence, self._health
        lock = f"{name}.lock" if layout.source.type == "stream" else None
        self._readers = [Reader(layout.source, self._source_session, *shared, declare=declare, lock=lock)]
        if await self._usable(layout.retry):
            self._readers.append(Reader(layout.retry, self._retry_session, *shared, declare=declare))
        try:
            for reader in self._readers:
                await reader.start()
                assert reader.task
                reader.task.add_done_callback(lambda _: self._arrived.set())
        except BaseException:
            sessions = self._sessions()
            await self.close()
            await listener.revoked(sessions, lost=True)
            raise

    async def fetch(self, count: int, size: int) -> Sequence[Delivery]:
        while True:
            self._arrived.clear()
            # They take turns at going first.
            self._readers.reverse()
            for reader in self._readers:
                if reader.task and reader.task.done() and not reader.task.cancelled():
                    reader.task.result()
                session = reader.session
                if session and session.inbox.count and not session.paused and not session.channel.error:
                    if deliveries := await self._take(session, count, size):
                        return deliveries
                    self._arrived.set()
            await self._arrived.wait()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            session: Session = delivery.shard  # type: ignore[assignment]
            session.finish(delivery.position)
            if delivery.suspect and not session.channel.error:
                self._evidence.forget(delivery)
        for session in self._sessions():
            session.acknowledge_soon()

    def remember(self, delivery: Delivery) -> None:
        self._evidence.remember(delivery)

    async def flush(self) -> None:
        for session in self._sessions():
            await session.flush()
        await self._journal.flush()

    async def forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        await self._forwarder.forward(cast(Session, delivery.shard), delivery, route, failure)
        if route == "retry":
            self._retries_away += 1
            self._retries_due = max(self._retries_due, time.monotonic() + failure.delay + _RETRY_GRACE)

    def pause(self, shard: Shard) -> None:
        """The prefetch then fills. Cancelling instead would start the next consumer while we hold earlier messages."""
        cast(Session, shard).paused = True

    def resume(self, shard: Shard) -> None:
        cast(Session, shard).paused = False
        self._arrived.set()

    async def backlog(self) -> int:
        before = [session.received for session in self._sessions()]
        if count := await self._count():
            return count
        # Messages on their way to us are counted nowhere.
        await asyncio.sleep(_SECOND_LOOK)
        return await self._count() or int(before != [session.received for session in self._sessions()])

    async def close(self, *, clean: bool = True) -> None:
        for reader in self._readers:
            await reader.stop()
        sessions = self._sessions()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                for session in sessions:
                    await session.leave(clean=clean)
                    if clean:
                        self._evidence.release(session.unsettled.values(), await unfetched(session), durably=True)
                if self._journal.writable:
                    await self._journal.flush()
        await self._journal.close()
        await asyncio.gather(*(session.close() for session in sessions))
        self._readers = []

    def _sessions(self) -> list[Session]:
        return [reader.session for reader in self._readers if reader.session]

    def _prefetch_for(self, *, ordered: bool = False, priorities: bool = False) -> int:
        concurrency = self._layout.subscription.concurrency
        if priorities:
            # RabbitMQ sorts only the messages that it has not yet delivered.
            derived = max(_LEAST_PRIORITY_PREFETCH, 2 * concurrency)
        elif ordered:
            # This does not shrink with the concurrency, since that can reorder a quorum queue's returned messages.
            derived = max(_ORDERED_PREFETCH, 2 * concurrency)
        else:
            derived = max(16 * concurrency, 128)
        return self._prefetch or min(derived, _MOST_PREFETCH)

    def _source_session(self, channel: Channel) -> Session:
        given, inbox = self._layout.given, self._new_inbox()
        prefetch = self._prefetch_for(
            ordered=self._layout.subscription.order != "none", priorities=self._has_priorities
        )
        if self._layout.source.type == "stream":
            return StreamSession(given, channel, prefetch, inbox, self._journal, self._health)
        session = Session(given.name, channel, prefetch, inbox, retry=False)
        session.auto_ack = given.auto_ack
        return session

    def _retry_session(self, channel: Channel) -> Session:
        prefetch = self._prefetch_for()
        return Session(self._layout.retry.name, channel, prefetch, self._new_inbox(), retry=True)

    def _new_inbox(self) -> Inbox:
        return Inbox(self._arrived.set, self._layout.subscription.max_bytes // 8)

    async def _take(self, session: Session, count: int, size: int) -> list[Delivery]:
        try:
            contents = await session.inbox.take(count, size)
        except OSError as error:
            text = f"its look-ahead could not be put in a temporary file ({error.strerror}); check TMPDIR"
            session.channel.fail(Closed(text, NOT_FOUND))
            return []
        deliveries, redelivered = session.admit(contents)
        if session.retry:
            self._retries_away = max(0, self._retries_away - len(deliveries))
        if redelivered:
            await self._evidence.examine(redelivered)
        return [] if session.channel.error else deliveries

    async def _usable(self, queue: QueueSpec) -> bool:
        return queue.if_missing is None or bool(await self._link.require().queue_exists(queue.name))

    async def _count(self) -> int:
        queues = [*self._layout.delays.values(), *(reader.queue for reader in self._readers)]
        waiting = await count_waiting(queues, self._link)
        if time.monotonic() > self._retries_due:
            self._retries_away = 0
        held = sum(len(session.unsettled) + session.inbox.count for session in self._sessions())
        return waiting + held or self._retries_away
