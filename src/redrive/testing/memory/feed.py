"""One member of a group on the in-memory broker."""

import asyncio
import contextvars
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from redrive.brokers.port import Feed, Listener
from redrive.brokers.records import UNTRIED, Delivery, Failure, Origin, Route, Shard, Tries
from redrive.brokers.subscription import Subscription, name_of
from redrive.errors import BrokerUnreachable
from redrive.message import Headers
from redrive.telemetry.health import Health
from redrive.testing.faults import Fault
from redrive.testing.memory.groups import Progress
from redrive.testing.memory.topics import Published

if TYPE_CHECKING:
    from redrive.testing.memory.server import MemoryServer

UNREACHABLE = "The in-memory broker does not answer"
_RETRY_AFTER = 0.5
_LAST_COMMIT_TIMEOUT = 30.0


class _Assignment(Shard):
    def __init__(self, progress: Progress) -> None:
        super().__init__(progress.topic.name, progress.partition, retry=progress.retry)
        # Weak, since the collector cannot see a cycle through the deliveries that a killed member still holds.
        self._progress = weakref.ref(progress)
        self.next = progress.lowest_unfinished
        self.paused = False
        # Not yet committed, and so forgotten in a crash.
        self.settled: list[int] = []
        self.remembered: dict[int, tuple[Tries, bool]] = {}

    @property
    def progress(self) -> Progress:
        return cast(Progress, self._progress())

    def read(self) -> Delivery | None:
        progress = self.progress
        while progress.is_finished(self.next):
            self.next += 1
        if self.paused or self.next == len(progress.log):
            return None
        position, found = self.next, progress.log[self.next]
        self.next += 1
        failure = found.failure if self.retry else None
        delivery = Delivery(self, position, found.key, found.body, found.headers.items(), found.size, found)
        delivery.tries = progress.tries.get(position, failure.tries if failure else UNTRIED)
        delivery.due = failure.due if failure else 0.0
        delivery.replayed = found.replayed
        delivery.suspect = progress.unclean_ends[position] >= 2 or delivery.tries.crashes > 0
        return delivery

    def commit(self) -> None:
        for position, (tries, suspect) in self.remembered.items():
            self.progress.tries[position] = tries
            if not suspect and self.progress.unclean_ends[position] >= 2:
                del self.progress.unclean_ends[position]
        for position in self.settled:
            self.progress.finish(position)
        self.settled, self.remembered = [], {}

    def end_uncleanly(self) -> None:
        self.progress.unclean_ends.update(range(self.progress.lowest_unfinished, self.next))


class MemoryFeed(Feed):
    def __init__(self, server: "MemoryServer", subscription: Subscription, listener: Listener, health: Health) -> None:
        self._server = server
        self._subscription = subscription
        self._listener = listener
        self._health = health
        self._name = f"{subscription.name}.{subscription.group}"
        self._group = server.group(subscription)
        self._shards: list[_Assignment] = []
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._uncommitted = asyncio.Event()
        self._cuts: list[Fault] = []
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._tasks = [asyncio.create_task(self._follow_group()), asyncio.create_task(self._commit_lazily())]
        self._group.join(self)

    async def fetch(self, count: int, size: int) -> Sequence[Delivery]:
        batch: list[Delivery] = []
        while True:
            for shard in list(self._shards):
                while len(batch) < count and size > 0 and (delivery := shard.read()):
                    batch.append(delivery)
                    size -= delivery.size
            if batch:
                self._shards.append(self._shards.pop(0))  # Shards take turns at going first.
                return batch
            self._arrived.clear()
            await self._arrived.wait()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            cast(_Assignment, delivery.shard).settled.append(delivery.position)
        self._uncommitted.set()

    def remember(self, delivery: Delivery) -> None:
        cast(_Assignment, delivery.shard).remembered[delivery.position] = delivery.tries, delivery.suspect
        self._uncommitted.set()

    async def flush(self) -> None:
        subject = f"The failure to commit for {self._name}"
        while any(shard.settled or shard.remembered for shard in self._shards):
            await asyncio.sleep(self._server.latency())
            if self._server.strikes("fail commit"):
                self._health.report(subject, f"The commits of {self._name} are failing")
                await asyncio.sleep(_RETRY_AFTER)
                continue
            for shard in self._shards:
                shard.commit()
        self._health.clear(subject)

    async def forward(self, delivery: Delivery, route: Route, failure: Failure) -> None:
        found: Published = delivery.raw
        origin = found.origin if delivery.shard.retry else None
        origin = origin or Origin(delivery.shard.source, delivery.shard.partition, delivery.position)
        copy = Published(
            delivery.key,
            delivery.body,
            Headers(delivery.headers),
            failure,
            origin,
            delivery.replayed,
            sender=self._subscription.consumer,
        )
        await asyncio.shield(self._server.send(name_of(self._subscription.destination(route)), copy))

    def pause(self, shard: Shard) -> None:
        cast(_Assignment, shard).paused = True

    def resume(self, shard: Shard) -> None:
        cast(_Assignment, shard).paused = False
        self._arrived.set()

    async def backlog(self) -> int:
        if self._is_cut_off():
            raise BrokerUnreachable(UNREACHABLE)
        return self._group.backlog

    async def close(self, *, clean: bool = True) -> None:
        for task in self._tasks:
            task.cancel()
        await self._hand_over(list(self._shards), clean=clean)
        self._closed = True
        self._group.leave(self)

    # Membership.

    def messages_arrived(self) -> None:
        self._arrived.set()

    def group_changed(self) -> None:
        self._changed.set()

    def cut_off(self, fault: Fault) -> None:
        """The broker cannot tell this from a crash. It frees the partitions when the session expires."""
        if self._closed:
            return
        lost, self._shards = self._shards, []
        self._cuts.append(fault)
        for shard in lost:
            shard.end_uncleanly()
        self._group.leave(self)
        self._server.later(self._server.session_timeout, lambda: self._group.release([s.progress for s in lost]))
        self._tasks.append(self._loop.create_task(self._reconnect(lost), context=self._context.copy()))

    def _is_cut_off(self) -> bool:
        return self._server.down or any(fault.active for fault in self._cuts)

    async def _reconnect(self, lost: list[_Assignment]) -> None:
        subject = f"The lost connection of {self._name}"
        self._health.report(subject, f"{UNREACHABLE}, so {self._name} has lost its partitions")
        await self._listener.revoked(lost, lost=True)
        while self._is_cut_off():
            await asyncio.sleep(_RETRY_AFTER)
        self._health.clear(subject)
        if self not in self._group.members:
            self._group.join(self)

    async def _follow_group(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            due = self._group.due_to(self)
            if arriving := [_Assignment(progress) for progress in due if progress.owner is None]:
                for shard in arriving:
                    shard.progress.owner = self
                self._shards += arriving
                self._listener.assigned(arriving)
                self._arrived.set()
            if leaving := [shard for shard in self._shards if shard.progress not in due]:
                await self._listener.revoked(leaving, lost=False)
                await self._hand_over(leaving)

    async def _hand_over(self, shards: list[_Assignment], *, clean: bool = True) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_TIMEOUT):
                await self.flush()
        still_ours = [shard for shard in shards if shard in self._shards]
        for shard in still_ours:
            self._shards.remove(shard)
            if not clean:
                shard.end_uncleanly()
        self._group.release([shard.progress for shard in still_ours])

    async def _commit_lazily(self) -> None:
        while await self._uncommitted.wait():
            await asyncio.sleep(self._server.commit_interval)
            self._uncommitted.clear()
            await self.flush()
