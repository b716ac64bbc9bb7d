"""Shares a source's partitions among the processes of a group.

Order does not depend on anything here. A partition is read only by the owner of its parking lot, and RabbitMQ chooses
that owner. This module decides which partitions a process asks for, and it needs only counts of consumers to do so:

- Every process consumes the members' queue, so that queue's count is the size of the group.
- A process that has less than an even share consumes the shortfall queue too, which tells the others to make room.
- A partition with no consumer is free.

Nothing is published, so sharing goes on during an alarm. RabbitMQ stops counting a process that dies or freezes.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from redrive.brokers.port import Listener, Receiver
from redrive.brokers.rabbitmq.joining import Joiner
from redrive.brokers.rabbitmq.partitions.claim import Claim
from redrive.brokers.rabbitmq.partitions.shares import Share
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import reject, tag_and_flag
from redrive.brokers.records import Batch, Delivery, Shard
from redrive.brokers.shared.tasks import cancel_and_wait, gather_all
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable

# The mean time between two looks at the group. Each wait is random, so that processes seldom act at the same moment.
_REBALANCE_INTERVAL = 0.5
_STRAY_PREFETCH = 100


class PartitionsReceiver(Receiver):
    """A member of a group that shares partitions. It has an ordinary receiver for each partition that it claims.

    `joiners` has one for each partition, and `channel` is the receiver's own.
    """

    def __init__(
        self,
        layout: Layout,
        joiners: Sequence[Joiner],
        connection: Connection,
        channel: Channel,
        listener: Listener,
        clock: Clock,
    ) -> None:
        # Whether a partition was changing hands at the last look. What is parked in it may be ready to run.
        self.is_rebalancing = False
        self._layout = layout
        self._joiners = joiners
        self._connection = connection
        self._channel = channel
        self._listener = listener
        self._chance = clock.chance
        self._claims: dict[int | None, Claim] = {}
        self._share = Share(len(joiners))
        self._strays = DeliveryBuffer(lambda: None)
        self._shortfall_tag = ""
        self._fetches = 0
        self._rebalancer: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Joins the group, and claims its share of the partitions that are free. Raises `Closed` if refused."""
        try:
            await self._channel.consume(self._layout.source.name, self._strays, _STRAY_PREFETCH)
            await self._rebalance()
        except BaseException:
            # Nothing has been fetched, so the engine has no work to finish first.
            await self.close(clean=True)
            raise
        self._rebalancer = asyncio.create_task(self._keep_balanced())

    async def fetch(self, count: int, size: int) -> Batch:
        # Each partition has its turn at going first, so that a busy one cannot starve the others.
        claims = list(self._claims.values())
        self._fetches += 1
        for turn in range(len(claims)):
            batch = await claims[(self._fetches + turn) % len(claims)].fetch(count, size)
            if batch.deliveries:
                return batch
        return Batch()

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        by_shard: defaultdict[Shard, list[Delivery]] = defaultdict(list)
        for delivery in deliveries:
            by_shard[delivery.shard].append(delivery)
        for shard, its_deliveries in by_shard.items():
            if receiver := self._receiver_of(shard):
                receiver.settle(its_deliveries)

    def annotate(self, delivery: Delivery) -> None:
        if receiver := self._receiver_of(delivery.shard):
            receiver.annotate(delivery)

    async def flush(self) -> None:
        await gather_all(claim.receiver.flush() for claim in self._claims.values() if claim.receiver)

    def pause(self, shard: Shard, paused: bool) -> None:
        if receiver := self._receiver_of(shard):
            receiver.pause(shard, paused)

    async def close(self, *, clean: bool) -> None:
        await cancel_and_wait(self._rebalancer)
        self.is_rebalancing = False
        try:
            await gather_all(claim.close(clean=clean) for claim in self._claims.values())
        finally:
            await self._channel.close()

    def _receiver_of(self, shard: Shard) -> Receiver | None:
        claim = self._claims.get(shard.partition)
        return claim.receiver if claim else None

    async def _keep_balanced(self) -> None:
        try:
            while True:
                await asyncio.sleep(_REBALANCE_INTERVAL * (0.5 + self._chance()))
                await self._rebalance()
                await self._reject_strays()
        except Closed as error:
            self._listener.ended(BrokerUnreachable(f"Not consuming {self._layout.source.name}: {error}."))
        except Exception as error:
            self._listener.ended(error)

    async def _rebalance(self) -> None:
        layout, channel, claims = self._layout, self._channel, self._claims
        if channel.error:
            raise channel.error
        # A queue whose leader is slow to answer is reported as having no consumers.
        if not (members := await channel.count_consumers(layout.source.name)):
            self.is_rebalancing = True
            return
        free = await self._find_free()
        has_shortfall = bool(await channel.count_consumers(layout.shortfall_queue))
        target = self._share.target(members, len(claims), len(free), has_shortfall=has_shortfall)
        surplus, wanted = list(claims)[target:], free[: max(0, target - len(claims))]
        self.is_rebalancing = bool(free or surplus or self._is_waiting())
        await gather_all([*map(self._hand_over, surplus), *map(self._claim, wanted)])
        self.is_rebalancing = bool(len(free) > len(wanted) or surplus or self._is_waiting())
        await self._show_shortfall(len(claims) < self._share.least)

    def _is_waiting(self) -> bool:
        return not all(claim.shards for claim in self._claims.values())

    async def _find_free(self) -> list[int]:
        """The unclaimed partitions with no consumer, in random order. It withdraws claims that another process won."""
        free = []
        for number, partition in enumerate(self._layout.partitions):
            claim = self._claims.get(number)
            if claim and claim.shards:
                continue
            is_taken = await self._channel.count_consumers(partition.source.name)
            if claim and is_taken and not claim.shards:
                await self._hand_over(number)
            elif not claim and not is_taken:
                free.append(number)
        return sorted(free, key=lambda _: self._chance())

    async def _claim(self, number: int) -> None:
        claim = self._claims[number] = Claim(self._listener)
        claim.receiver = await self._joiners[number].join(self._connection, claim, again=False)
        self._listener.arrived()

    async def _hand_over(self, number: int | None) -> None:
        await self._claims[number].hand_over()
        del self._claims[number]

    async def _show_shortfall(self, is_short: bool) -> None:
        if is_short and not self._shortfall_tag:
            self._shortfall_tag = await self._channel.consume(self._layout.shortfall_queue, self._strays, 1)
        elif self._shortfall_tag and not is_short:
            await self._channel.cancel(self._shortfall_tag)
            self._shortfall_tag = ""

    async def _reject_strays(self) -> None:
        """A message that was sent straight to the members' queue is in no partition, so it becomes a dead letter."""
        with suppress(OSError):
            for method, _, _ in await self._strays.take(_STRAY_PREFETCH, 2**24):
                self._channel.send(reject(self._channel.number, tag_and_flag(method)[0]))
