"""One member of a group on the in-memory broker."""

import asyncio
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from redrive.brokers.port import Listener, ParkingLot, Receiver
from redrive.brokers.records import Batch, Delivery, Envelope, History, Shard, Tries
from redrive.brokers.shared.history import SUSPECT_AFTER
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable
from redrive.telemetry.health import Health
from redrive.testing.memory.cluster import UNREACHABLE, Cluster
from redrive.testing.memory.groups import Progress
from redrive.testing.memory.lot import MemoryLot

_RETRY_AFTER = 0.5
_LAST_COMMIT_TIMEOUT = 30.0


class _Assignment(Shard):
    def __init__(self, progress: Progress) -> None:
        super().__init__(progress.topic.name, progress.partition, retry=progress.retry)
        # The reference is weak, since the collector cannot see a cycle through a killed member's deliveries.
        self._progress = weakref.ref(progress)
        self.next = progress.lowest_unfinished
        self.paused = False
        # These are not yet committed, so a crash forgets them.
        self.settled: list[int] = []
        self.annotations: dict[int, tuple[Tries, bool]] = {}

    @property
    def progress(self) -> Progress:
        return cast(Progress, self._progress())

    def envelope(self, delivery: Delivery) -> Envelope:
        return delivery.raw.timestamp, delivery.raw.routing_key, delivery.raw.properties

    def read(self) -> tuple[Delivery, History] | None:
        progress = self.progress
        while progress.is_finished(self.next):
            self.next += 1
        if self.paused or self.next == len(progress.log):
            return None
        position, found = self.next, progress.log[self.next]
        self.next += 1
        delivery = Delivery(self, position, found.key, found.body, found.headers.items(), found.size, found)
        record = found.record if self.retry else None
        return delivery, History(record, progress.tries.get(position), False, progress.unclean_ends[position])

    def commit(self) -> None:
        for position, (tries, suspect) in self.annotations.items():
            self.progress.tries[position] = tries
            if not suspect and self.progress.unclean_ends[position] >= SUSPECT_AFTER:
                del self.progress.unclean_ends[position]
        for position in self.settled:
            self.progress.finish(position)
        self.settled, self.annotations = [], {}

    def end_uncleanly(self) -> None:
        self.progress.unclean_ends.update(range(self.progress.lowest_unfinished, self.next))


class MemoryReceiver(Receiver):
    """A group member that reads both the source and the retries, and commits lazily."""

    def __init__(self, cluster: Cluster, subscription: Subscription, listener: Listener, health: Health) -> None:
        self._cluster = cluster
        self._listener = listener
        self._health = health
        self._name = subscription.consumer
        self._ordered = subscription.order != "none"
        self._group = cluster.group(subscription)
        self._shards: list[_Assignment] = []
        self._changed = asyncio.Event()
        self._uncommitted = asyncio.Event()
        self._tasks = [asyncio.create_task(self._follow_group()), asyncio.create_task(self._commit_lazily())]
        self._group.join(self)

    async def fetch(self, count: int, size: int) -> Batch:
        found: list[tuple[Delivery, History]] = []
        for shard in self._shards:
            while len(found) < count and size > 0 and (pair := shard.read()):
                found.append(pair)
                size -= pair[0].size
        if found:
            self._shards.append(self._shards.pop(0))  # Shards take turns at going first.
        return Batch([delivery for delivery, _ in found], found)

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            cast(_Assignment, delivery.shard).settled.append(delivery.position)
        self._uncommitted.set()

    def annotate(self, delivery: Delivery) -> None:
        cast(_Assignment, delivery.shard).annotations[delivery.position] = delivery.tries, delivery.suspect
        self._uncommitted.set()

    async def flush(self) -> None:
        subject = f"The failure to commit for {self._name}"
        while any(shard.settled or shard.annotations for shard in self._shards):
            await asyncio.sleep(self._cluster.latency())
            if self._cluster.strikes("fail commit"):
                self._health.report(subject, f"The commits of {self._name} are failing")
                await asyncio.sleep(_RETRY_AFTER)
                continue
            for shard in self._shards:
                shard.commit()
        self._health.clear(subject)

    def pause(self, shard: Shard, paused: bool) -> None:
        cast(_Assignment, shard).paused = paused

    async def close(self, *, clean: bool) -> None:
        for task in self._tasks:
            task.cancel()
        await self._hand_over(list(self._shards), clean=clean)
        self._group.leave(self)

    def messages_arrived(self) -> None:
        self._listener.arrived()

    def group_changed(self) -> None:
        self._changed.set()

    def cut_off(self) -> None:
        """Drops the member as a crash would. The broker frees its partitions when the session expires."""
        if self not in self._group.members:
            return
        lost, self._shards = self._shards, []
        for shard in lost:
            shard.end_uncleanly()
        self._group.leave(self)
        self._cluster.later(self._cluster.session_timeout, lambda: self._group.release([s.progress for s in lost]))
        self._listener.ended(BrokerUnreachable(f"{UNREACHABLE}, so {self._name} has lost its partitions"))

    async def _follow_group(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            due = self._group.assignment_of(self)
            if arriving := [_Assignment(progress) for progress in due if progress.owner is None]:
                for shard in arriving:
                    shard.progress.owner = self
                self._shards += arriving
                lots: dict[Shard, ParkingLot] = {
                    shard: MemoryLot(self._cluster, self._name, shard.progress.lot)
                    for shard in arriving
                    if not shard.retry and (self._ordered or shard.progress.lot)
                }
                self._listener.assigned(arriving, lots)
                self._listener.arrived()
            if leaving := [shard for shard in self._shards if shard.progress not in due]:
                await self._listener.revoked(leaving)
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
            await asyncio.sleep(self._cluster.commit_interval)
            self._uncommitted.clear()
            await self.flush()
