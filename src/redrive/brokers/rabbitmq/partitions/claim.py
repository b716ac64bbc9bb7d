"""One process's place in line for one partition."""

import asyncio
from collections.abc import Collection, Mapping

from redrive.brokers.port import Listener, ParkingLot, Receiver
from redrive.brokers.records import Batch, Shard


class Claim:
    """The listener of one partition's receiver. It lets that receiver close while the other partitions go on."""

    def __init__(self, listener: Listener) -> None:
        self.receiver: Receiver | None = None
        # It is empty until this process owns the partition.
        self.shards: Collection[Shard] = ()
        self.arrived, self.revoked, self.lost = listener.arrived, listener.revoked, listener.lost
        self._listener = listener
        self._is_leaving = False
        self._fetching = asyncio.Lock()
        self._closing: asyncio.Task[None] | None = None

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot] | None = None) -> None:
        """Passes the partition on to the engine, unless the claim is being withdrawn."""
        if not self._is_leaving:
            self.shards = shards
            self._listener.assigned(shards, lots)

    def ended(self, error: Exception | None = None) -> None:
        """Ends the receiver of all the partitions, unless this one's was closed on purpose."""
        if not self._closing:
            self._listener.ended(error)

    async def fetch(self, count: int, size: int) -> Batch:
        """As `Receiver.fetch`. The batch is empty once a hand-over has begun."""
        if self._is_leaving or not self.receiver:
            return Batch()
        async with self._fetching:
            return await self.receiver.fetch(count, size)

    async def hand_over(self) -> None:
        """Lets the engine finish its work on the partition, and then closes the receiver."""
        self._is_leaving = True
        await self.revoked(self.shards)
        # A fetch marks redelivered messages as held. Marks made after the close would look like a crash.
        async with self._fetching:
            await self.close(clean=True)

    async def close(self, *, clean: bool) -> None:
        """As `Receiver.close`. A second call waits for the first."""
        self._is_leaving = True
        if self.receiver:
            self._closing = self._closing or asyncio.create_task(self.receiver.close(clean=clean))
            await asyncio.shield(self._closing)
