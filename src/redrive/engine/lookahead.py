"""Bounds what a consumer holds, by count and by bytes, for each shard and in all.

Pausing a shard makes Kafka fetch it again, so any shard may grow until the budget comes under pressure. From then on
each is held to its share, which keeps room for every shard however many others are blocked: it is paused at half of
its share, and no batch is larger than the other half.
"""

import copy
from collections.abc import Collection, Sequence

from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.feed import Feed
from redrive.engine import states

_BATCH_COUNT = 2000
_BATCH_SIZE = 4 * 2**20


class LookAhead:
    """Counts what is fetched and not yet settled, and pauses the shards that hold more than their share."""

    def __init__(self, max_count: int, max_size: int, feed: Feed) -> None:
        self._feed = feed
        self.count = 0
        self.size = 0
        self.shards: dict[Shard, None] = {}
        # Each paused shard, and whether it holds retries that are not yet due.
        self.paused: dict[Shard, bool] = {}
        self._max_count = max_count
        self._max_size = max_size

    def add(self, shards: Collection[Shard]) -> None:
        """Gives each new shard a share."""
        self.shards.update(dict.fromkeys(shards))

    def remove(self, shards: Collection[Shard]) -> None:
        """Takes their shares away. Their messages count until they are released."""
        for shard in shards:
            self.shards.pop(shard, None)
            self.paused.pop(shard, None)

    def disown(self, deliveries: Collection[Delivery]) -> None:
        """Moves single messages to stand-ins for their shards, which are not owned. The shards themselves go on."""
        for delivery in deliveries:
            shard = delivery.shard
            shard.held_count -= 1
            shard.held_size -= delivery.size
            delivery.shard = stand_in = copy.copy(shard)
            stand_in.owned, stand_in.held_count, stand_in.held_size = False, 1, delivery.size

    @property
    def full(self) -> bool:
        """Whether either bound has been reached."""
        return self.count >= self._max_count or self.size >= self._max_size

    @property
    def is_exhausted(self) -> bool:
        """Whether some shard can deliver no more, or soon cannot, until messages leave memory."""
        crowded = (shard.held_count > shard.max_unsettled // 2 for shard in self.shards)
        return self.full or bool(self.paused) or any(crowded)

    def next_batch(self) -> tuple[int, int]:
        """The count and bytes to ask for: small enough that one batch cannot take the other shards' shares."""
        room = min(1 - self._fill(self.count, self.size), max(self._headroom(), self._share() / 2))
        return (
            max(1, min(_BATCH_COUNT, int(self._max_count * room))),
            max(1, min(_BATCH_SIZE, int(self._max_size * room))),
        )

    def hold(self, deliveries: Sequence[Delivery], early: Collection[Shard]) -> None:
        """Counts them in. `early` shards sent retries that are not yet due, so fetching far ahead gains nothing."""
        size, fetched = 0, states.FETCHED
        for delivery in deliveries:
            delivery.state = fetched
            shard = delivery.shard
            shard.held_count += 1
            shard.held_size += delivery.size
            size += delivery.size
        self.count += len(deliveries)
        self.size += size
        for shard in early if self._headroom() > 0 else self.shards:
            if shard not in self.paused and self._fill(shard.held_count, shard.held_size) >= self._share() / 2:
                self.paused[shard] = shard in early
                self._feed.pause(shard)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Counts them out, and resumes the shards that have room again."""
        size = 0
        for delivery in deliveries:
            shard = delivery.shard
            shard.held_count -= 1
            shard.held_size -= delivery.size
            size += delivery.size
        self.count -= len(deliveries)
        self.size -= size
        if self.paused:
            low_water, relaxed = self._share() / 4, self._headroom() > 0.25
            for shard, early in list(self.paused.items()):
                if (relaxed and not early) or self._fill(shard.held_count, shard.held_size) <= low_water:
                    del self.paused[shard]
                    self._feed.resume(shard)

    def _fill(self, count: int, size: int) -> float:
        return max(count / self._max_count, size / self._max_size)

    def _share(self) -> float:
        """Half of the budget is divided equally."""
        return 0.5 / max(len(self.shards), 1)

    def _headroom(self) -> float:
        """What one shard may still take before it would cut into the others' shares."""
        return 0.5 + self._share() - self._fill(self.count, self.size)
