"""Bounds how much of a consumer's memory its parked messages take when they come back."""

from collections.abc import Callable

from redrive.brokers.shared.parking.lane import ParkedLane
from redrive.brokers.subscription import Subscription

_CHUNK_COUNT = 2000
_CHUNK_SIZE = 512 * 2**10
_CHUNKS_A_READ = 4


class Budget:
    """The part of the look-ahead that is kept for parked messages, so that they and a busy source can both run."""

    def __init__(self, subscription: Subscription, on_room: Callable[[], None]) -> None:
        self.chunk_count = max(min(_CHUNK_COUNT, subscription.max_messages // 32), 1)
        self.chunk_size = max(min(_CHUNK_SIZE, subscription.max_bytes // 32), 1)
        self._count = self._whole_count = max(subscription.max_messages // 4, 2)
        self._size = max(subscription.max_bytes // 4, 2)
        self._on_room = on_room

    @property
    def has_room(self) -> bool:
        """Whether another lane may be read back."""
        return self._count > 0 and self._size > 0

    @property
    def in_use(self) -> bool:
        """Whether any parked message may be in memory."""
        return self._count < self._whole_count

    def chunks_to_read(self, lane: ParkedLane) -> int:
        """How many of the lane's chunks make one read."""
        count = size = 0
        for taken, chunk in enumerate(lane.chunks):
            if count >= _CHUNKS_A_READ * self.chunk_count or size >= _CHUNKS_A_READ * self.chunk_size:
                return taken
            count, size = count + chunk.count, size + chunk.size
        return len(lane.chunks)

    def reserve(self, lane: ParkedLane, count: int, size: int) -> None:
        """Replaces what the lane had reserved."""
        had_room = self.has_room
        self._count += lane.reserved[0] - count
        self._size += lane.reserved[1] - size
        lane.reserved = (count, size)
        if self.has_room and not had_room:
            self._on_room()
