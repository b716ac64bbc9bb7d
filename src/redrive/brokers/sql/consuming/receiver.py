"""One stay in a group: it fetches and settles the messages of its slots, and hands slots over as members change."""

import asyncio
import math
from collections.abc import Sequence

from redrive.brokers.port import Listener, Receiver
from redrive.brokers.records import Batch, Delivery, Shard
from redrive.brokers.shared.tasks import BackgroundTasks, wait_at_most
from redrive.brokers.sql.consuming.group import GroupMember, slots_in
from redrive.brokers.sql.consuming.lookahead import LookAhead
from redrive.brokers.sql.consuming.lots import SqlLot
from redrive.brokers.sql.consuming.shards import Shards
from redrive.brokers.sql.consuming.window import PERIOD, Window
from redrive.brokers.sql.consuming.writer import ChangeWriter
from redrive.brokers.sql.database import EVICTED, GROUP_CHANGED, NEW_MESSAGES, Database
from redrive.brokers.sql.format import ALL_SLOTS
from redrive.brokers.sql.parking import parked_keys
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable, ConfigError

# Signals can be missed, as when a publisher dies just after its commit, so a member also looks unprompted.
_POLL_INTERVAL = 0.5
_POLL_INTERVAL_WITHOUT_SIGNALS = 0.05
_REBALANCE_INTERVAL = 0.5
_CLOSE_TIMEOUT = 10.0

_FETCH_COUNT = 5_000
_FETCH_BYTES = 8 * 2**20


class SqlReceiver(Receiver):
    """A member of a group, which reads both the source and the retries."""

    def __init__(self, database: Database, subscription: Subscription, member: GroupMember, listener: Listener) -> None:
        self._database = database
        self._subscription = subscription
        self._member = member
        self._listener = listener
        self._writer = ChangeWriter(database, member.holder, self._end)
        self._look_ahead = LookAhead(subscription, member.holder.topic)
        self._window = Window(max(subscription.concurrency, subscription.batch_size))
        self._shards = Shards(subscription, member.holder.topic)
        self._poll_interval = database.options.poll_interval or (
            _POLL_INTERVAL if member.presence.receives_signals else _POLL_INTERVAL_WITHOUT_SIGNALS
        )
        self._must_search = True
        self._timer: asyncio.TimerHandle | None = None
        self._leaving_slots = 0
        self._group_changed = asyncio.Event()
        self._ended = False
        self._tasks = BackgroundTasks(self._end)
        self._tasks.start(self._follow_group())
        member.presence.listen(self._on_signal)

    async def fetch(self, count: int, size: int) -> Batch:
        while self._look_ahead.slots and (self._must_search or self._look_ahead.has_more):
            if not (room := self._room()):
                self._search_in(PERIOD)
                break
            batch = await self._lease(min(max(count, 1), room), min(max(size, 1), _FETCH_BYTES))
            if batch.deliveries:
                return batch
        self._search_in(self._poll_interval)
        return Batch()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        messages = [delivery.raw[0] for delivery in deliveries]
        self._writer.changes.settled += messages
        self._look_ahead.let_go(messages)
        self._leave_window(messages)

    def annotate(self, delivery: Delivery) -> None:
        message = delivery.raw[0]
        self._writer.changes.annotated[message] = (message, delivery.tries, delivery.suspect)
        if not delivery.suspect:
            self._leave_window([message])

    async def flush(self) -> None:
        await self._writer.flush()

    def pause(self, shard: Shard, paused: bool) -> None:
        """Does nothing. Each key has its own share, and pausing its slot would hold up the keys beside it."""

    async def close(self, *, clean: bool) -> None:
        self._ended = True
        self._look_ahead.drop_slots(ALL_SLOTS)
        self._tasks.cancel()
        if clean:
            self._release(ALL_SLOTS)
        try:
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await self._writer.flush()
                await self._database.retrying(self._member.leave)
        except (TimeoutError, ConfigError):
            self._database.settings.health.note(
                f"{self._subscription.name}: the {self._database.subject} could not be written while closing. "
                "Messages that finished last may be delivered again.",
                warning=True,
            )
        finally:
            self._writer.close()
            if self._timer:
                self._timer.cancel()
            await self._member.presence.close()

    def _room(self) -> int:
        """How many more messages to lease. It is zero until half the window is free, so that fetches are not tiny."""
        window = self._window
        window.advance(self._database.clock.now())
        size = window.size
        if self._subscription.order == "custom":
            # We cannot tell which key is blocked, so the only way past its backlog is through it.
            size = max(size, len(self._look_ahead.held) - window.used)
        return min(size - window.used, _FETCH_COUNT) if window.used <= size // 2 else 0

    def _leave_window(self, messages: list[int]) -> None:
        self._window.leave(messages)
        if (self._must_search or self._look_ahead.has_more) and self._window.used <= self._window.size // 2:
            self._listener.arrived()

    async def _lease(self, count: int, size: int) -> Batch:
        database, holder, look_ahead = self._database, self._member.holder, self._look_ahead
        self._must_search = False
        generation, search = look_ahead.generation, look_ahead.search(count)
        found = await database.retrying(database.search, holder, search)
        if look_ahead.generation != generation:
            self._must_search = True
            return Batch()
        if found.due_in is not None:
            self._search_in(found.due_in)
        leased, deferred = look_ahead.choose(search, found, count, size, self._window.size)
        if leased or deferred:
            self._window.enter(leased)
            self._writer.changes.leased += leased
            self._writer.changes.deferred += deferred
            # The lease is stored before the handler starts, or a message that kills the process would leave no trace.
            await self._writer.flush()
        if not leased or self._ended:
            return Batch()
        return self._shards.deliver(await database.retrying(database.load, holder, leased), look_ahead)

    def _search_in(self, delay: float) -> None:
        """Has the queue searched after that many seconds, unless a search is planned for sooner."""
        loop = asyncio.get_running_loop()
        if not self._ended and loop.time() + delay < (self._timer.when() if self._timer else math.inf):
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(max(delay, 0.001), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._on_signal(NEW_MESSAGES)

    def _on_signal(self, signals: bytes) -> None:
        if EVICTED in signals:
            self._end()
        if GROUP_CHANGED in signals:
            self._group_changed.set()
        if NEW_MESSAGES in signals:
            self._must_search = True
            self._listener.arrived()

    async def _follow_group(self) -> None:
        look_ahead = self._look_ahead
        while True:
            self._group_changed.clear()
            leaving = self._leaving_slots
            slots = await self._database.retrying(self._member.rebalance)
            if self._ended or slots is None or look_ahead.slots & ~slots[0]:
                return self._end()
            held, surplus = slots
            if gained := held & ~look_ahead.slots & ~leaving:
                await self._take_over(gained)
            if surplus := surplus & look_ahead.slots:
                self._leaving_slots |= surplus
                look_ahead.drop_slots(surplus)
                # It gets a task of its own, since a slow handler must not delay taking over from a member that dies.
                self._tasks.start(self._hand_over(surplus))
            await wait_at_most(_REBALANCE_INTERVAL, self._group_changed)

    async def _take_over(self, slots: int) -> None:
        database, holder = self._database, self._member.holder
        found = await database.retrying(parked_keys, database, holder.queue, slots_in(slots))
        if self._ended:
            return
        self._look_ahead.add_slots(slots)
        shards = self._shards.assign(slots)
        lots = {
            shard: SqlLot(database, holder, self._writer, shard.partition, found)
            for shard in shards
            # With no order nothing is parked, but what an earlier order parked has yet to run.
            if not shard.retry and (self._subscription.order != "none" or shard.partition in found)
        }
        self._listener.assigned(shards, lots)
        self._listener.arrived()

    async def _hand_over(self, slots: int) -> None:
        await self._listener.revoked(self._shards.of(slots))
        self._release(slots)
        await self._writer.flush()
        await self._database.retrying(self._member.give_up, slots)
        self._leaving_slots &= ~slots
        self._group_changed.set()

    def _release(self, slots: int) -> None:
        """Returns the slots' unsettled messages to the queue, with no unclean end counted."""
        if messages := self._look_ahead.held_in(slots):
            self._writer.changes.released += messages
            self._look_ahead.let_go(messages)
            self._window.leave(messages)

    def _end(self, error: Exception | None = None) -> None:
        """Ends the receiver. With no error, the cause is that the member has been evicted."""
        self._ended = True
        self._look_ahead.drop_slots(ALL_SLOTS)
        self._listener.ended(
            error
            or BrokerUnreachable(
                f"{self._subscription.name}: this process lost touch with the {self._database.subject} or was frozen "
                "for longer than its lease, so others may have taken over its messages."
            )
        )
