"""One consumer's stream: fetching and settling on one side, keeping its place in the group on the other."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Coroutine, Sequence
from typing import Any

from redrive.brokers.records import Delivery, Failure, Origin, Route, Shard
from redrive.brokers.sqlite.consuming import reading
from redrive.brokers.sqlite.consuming.membership import Membership
from redrive.brokers.sqlite.consuming.term import Term
from redrive.brokers.sqlite.consuming.window import PERIOD
from redrive.brokers.sqlite.presence import EVICTED, GROUP_CHANGED, NEW_MESSAGES, Presence
from redrive.brokers.sqlite.procedures import FENCED
from redrive.brokers.sqlite.publisher import Forwarded
from redrive.brokers.sqlite.schema import ALL_SLOTS, Note, Stored
from redrive.brokers.sqlite.shared import CLOSING_PATIENCE, Shared
from redrive.brokers.sqlite.topology import Queue, destination
from redrive.brokers.subscription import Subscription
from redrive.brokers.wide_port import Feed, Listener
from redrive.errors import BrokerUnreachable, ConfigError, PublishError

# How often to look at the group and the queue unprompted, with and without a pipe to be woken through.
_TICK = 0.5
_TICK_WITHOUT_PIPE = 0.05

_FETCH_COUNT = 5_000
_FETCH_BYTES = 8 * 2**20


async def _wait(event: asyncio.Event, timeout: float) -> None:
    timer = asyncio.get_running_loop().call_later(min(timeout, 3600), event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
    event.clear()


class SqliteFeed(Feed):
    def __init__(self, shared: Shared, subscription: Subscription, queue: Queue, listener: Listener) -> None:
        self._shared = shared
        self._database = shared.database
        self._subscription = subscription
        self._queue = queue
        self._listener = listener
        self._term: Term
        self._keeper: asyncio.Task[None]
        self._handovers: set[asyncio.Task[None]] = set()
        self._leaving_slots = 0
        self._group_changed = asyncio.Event()
        self._can_fetch = asyncio.Event()
        self._unread = True
        self._next_due = math.inf
        self._fault: BaseException | None = None
        self._closed = False

    async def start(self) -> None:
        await self._join()
        self._keeper = asyncio.create_task(self._keep_place())
        self._keeper.add_done_callback(self._check_task)

    async def fetch(self, count: int, size: int) -> Sequence[Delivery]:
        while True:
            if self._fault:
                if isinstance(self._fault, sqlite3.Error):
                    raise BrokerUnreachable(self._database.explain(self._fault)) from self._fault
                raise self._fault
            term = self._term
            until_due = self._next_due - time.time()
            if term.lost or self._closed or not term.look_ahead.slots:
                await _wait(self._can_fetch, math.inf)
            elif not (self._unread or term.look_ahead.has_more or until_due <= 0):
                await _wait(self._can_fetch, until_due)
            elif not (room := self._room(term)):
                await _wait(self._can_fetch, PERIOD)
            else:
                try:
                    if deliveries := await self._lease(term, min(max(count, 1), room), min(max(size, 1), _FETCH_BYTES)):
                        return deliveries
                except sqlite3.Error as error:
                    self._fault = error

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        term = self._term
        if messages := [delivery.raw[0] for delivery in deliveries if delivery.shard in term.shards]:
            term.ledger.changes.settled += messages
            term.forget(messages)
            self._made_room(term)

    def remember(self, delivery: Delivery) -> None:
        term = self._term
        if delivery.shard in term.shards:
            message = delivery.raw[0]
            term.ledger.changes.remembered[message] = (message, delivery.tries, delivery.suspect)
            if not delivery.suspect:
                term.window.leave((message,))
                self._made_room(term)

    async def flush(self) -> None:
        await self._term.ledger.flush()

    async def forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        if delivery.shard not in self._term.shards:
            raise PublishError(f"{delivery!r} now belongs to another process.")
        stored: Stored = delivery.raw[1]
        if delivery.shard.retry and stored.note:
            origin = stored.note.origin
        else:
            origin = Origin(self._subscription.name, None, delivery.position, stored.published_at)
        target = Forwarded(destination(self._subscription, route), self._queue.id, route)
        record = Stored(stored.key, stored.body, stored.headers, time.time(), Note(failure, origin, delivery.replayed))
        await asyncio.shield(self._shared.publisher.append(target, record, failure.due))

    def pause(self, shard: Shard) -> None:
        """Nothing to do: each key has its own share, and pausing its shard would hold up the keys beside it."""

    def resume(self, shard: Shard) -> None:
        pass

    async def backlog(self) -> int:
        return await self._database.ask(reading.backlog, self._queue.id)

    async def close(self, *, clean: bool = True) -> None:
        if self._closed:
            return
        self._closed = True
        for task in (self._keeper, *self._handovers):
            task.cancel()
        term = self._term
        if clean and not term.lost:
            term.release(ALL_SLOTS)
        term.look_ahead.drop_slots(ALL_SLOTS)
        try:
            async with asyncio.timeout(CLOSING_PATIENCE):
                await term.ledger.flush()
                await self._database.persist(term.membership.leave)
        except (TimeoutError, sqlite3.Error):
            self._shared.health.note(
                f"{self._subscription.name}: {self._database.path} could not be written while closing. "
                "Messages that finished last may be delivered again.",
                warning=True,
            )
        finally:
            self._end(term)

    def _room(self, term: Term) -> int:
        """Zero until half the window is free, so that fetches are not tiny."""
        window = term.window
        window.advance(time.monotonic())
        size = window.size
        if self._subscription.order == "custom":
            # We cannot tell which key is blocked, so the only way past its backlog is through it.
            size = max(size, len(term.look_ahead.held) - window.used)
        return min(size - window.used, _FETCH_COUNT) if window.used <= size // 2 else 0

    def _made_room(self, term: Term) -> None:
        if (self._unread or term.look_ahead.has_more) and term.window.used <= term.window.size // 2:
            self._can_fetch.set()

    async def _lease(self, term: Term, count: int, size: int) -> list[Delivery]:
        self._unread = False
        look_ahead = term.look_ahead
        generation = look_ahead.generation
        search = look_ahead.search(count, time.time())
        found = await self._database.persist(term.reader.search, search)
        if look_ahead.generation != generation:
            self._unread = True
            return []
        self._next_due = found.next_due
        leased, parked = look_ahead.choose(search, found, count, size, term.window.size)
        if not leased and not parked:
            return []
        term.window.enter(leased)
        term.ledger.changes.leased += leased
        term.ledger.changes.parked += parked
        # The lease is on disk before the handler starts, or a message that kills the process would leave no trace.
        await term.ledger.flush()
        return term.deliveries(await self._database.persist(term.reader.load, leased)) if leased else []

    async def _join(self) -> None:
        shared = self._shared
        try:
            presence = await asyncio.to_thread(Presence, shared.neighbours, self._queue.id, shared.lease)
        except OSError as error:
            raise ConfigError(f"{shared.neighbours.folder} cannot be written: {error.strerror}.") from error
        try:
            membership = await self._database.persist(
                Membership, shared.neighbours, self._queue.id, presence.name, self._subscription.order, shared.lease
            )
        except BaseException:
            presence.close()
            raise
        self._term = Term(self._database, self._subscription, self._queue, presence, membership, self._write_failed)
        self._leaving_slots = 0
        presence.listen(self._hear)

    async def _keep_place(self) -> None:
        while not self._fault:
            term = self._term
            if term.lost:
                await self._rejoin()
                continue
            await self._review(term)
            await _wait(self._group_changed, _TICK if term.presence.pipe is not None else _TICK_WITHOUT_PIPE)
            # A publisher can die between its commit and its signal.
            self._hear(NEW_MESSAGES)

    async def _review(self, term: Term) -> None:
        leaving = self._leaving_slots
        standing = await self._database.persist(term.membership.review)
        if standing is None or term.lost:
            self._lose(term)
            return
        held, surplus = standing
        if gained := held & ~term.look_ahead.slots & ~leaving:
            self._listener.assigned(term.add_slots(gained))
            self._can_fetch.set()
        if surplus := surplus & term.look_ahead.slots:
            self._leaving_slots |= surplus
            term.look_ahead.drop_slots(surplus)
            # In a task of its own, since a slow handler must not delay taking over from a member that dies.
            self._begin_handover(self._hand_over(term, surplus))

    def _begin_handover(self, work: Coroutine[Any, Any, None]) -> None:
        self._handovers.add(task := asyncio.create_task(work))
        task.add_done_callback(self._check_task)

    async def _hand_over(self, term: Term, slots: int) -> None:
        await self._listener.revoked(term.shards_of(slots), lost=False)
        if not term.lost:
            term.release(slots)
            await term.ledger.flush()
            await self._database.persist(term.membership.give_up, slots)
            self._leaving_slots &= ~slots
            self._group_changed.set()

    async def _rejoin(self) -> None:
        self._shared.health.note(
            f"{self._subscription.name}: this process was silent for longer than its lease, so another took over its "
            "messages. It is joining again.",
            warning=True,
        )
        await asyncio.gather(*self._handovers)
        await self._join()

    def _hear(self, news: bytes) -> None:
        if EVICTED in news:
            self._lose(self._term)
        if GROUP_CHANGED in news:
            self._group_changed.set()
        if NEW_MESSAGES in news:
            self._unread = True
            self._can_fetch.set()

    def _lose(self, term: Term) -> None:
        if not term.lost:
            if not self._closed:
                self._begin_handover(self._listener.revoked(list(term.shards), lost=True))
            self._end(term)
            self._group_changed.set()

    def _end(self, term: Term) -> None:
        term.lost = True
        term.shards.clear()
        term.look_ahead.drop_slots(ALL_SLOTS)
        term.ledger.close()
        term.presence.close()

    def _write_failed(self, term: Term, error: Exception) -> None:
        if str(error) != FENCED:
            self._fail(error)
        self._lose(term)

    def _check_task(self, task: asyncio.Task[None]) -> None:
        self._handovers.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._fault = self._fault or error
        self._can_fetch.set()
