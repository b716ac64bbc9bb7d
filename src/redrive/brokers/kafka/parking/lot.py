"""One partition of a parked topic, as the parking lot of the source partition that has its number."""

import asyncio
import struct
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.parking.fencing import FENCE_KEY, Epoch
from redrive.brokers.kafka.parking.index import Index
from redrive.brokers.kafka.publisher import Append
from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery, Record
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.errors import BROKER_ERRORS

# The client's code for the type of a record's timestamp, and the timestamp in epoch milliseconds.
TIMESTAMP = struct.Struct(">bq")


class KafkaLot(ParkingLot):
    """A lot that keeps only each key's offset in memory. `fetch` returns the values of keys, given their offsets."""

    def __init__(
        self,
        partition: PartitionId,
        topic_id: bytes,
        index: Index[int],
        append: Append,
        fetch: Callable[[PartitionId, Sequence[bytes], dict[bytes, int]], Awaitable[dict[bytes, bytes | None]]],
    ) -> None:
        self._partition = partition
        self._offsets = index.records
        self._void = index.void
        self._epoch = Epoch(topic_id, index.fences[topic_id] + 1).headers()
        self._append = append
        self._fetch = fetch

    async def fence(self) -> None:
        """Voids the chunks that former owners have yet to write. Call it once a commit has proved that we own it."""
        # A missing fence can only cause repeats, so it is no reason to hold the partition up.
        with suppress(*BROKER_ERRORS):
            # Compaction removes the earlier fence once ours is written, and these would then look valid.
            await self.delete(list(self._void))
            await self._append(self._partition, Record(b"", FENCE_KEY, self._epoch), lambda _: None)

    def keys(self) -> Collection[bytes]:
        return list(self._offsets)

    def put(self, key: bytes, value: bytes) -> asyncio.Future[None]:
        # A status has no value and is never void, since its writer goes on to delete the one that it replaces.
        record = Record(value, key, self._epoch if value else ())
        return self._append(self._partition, record, partial(self._offsets.__setitem__, key))

    async def get(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        values = await self._fetch(self._partition, keys, self._offsets)
        return [values.get(key) for key in keys]

    async def delete(self, keys: Sequence[bytes]) -> None:
        # A key that has no offset here gets a tombstone too, since a put that failed may have been stored.
        forget = self._offsets.pop
        await all_confirmed([self._append(self._partition, Record(None, key), partial(forget, key)) for key in keys])

    def pack(self, delivery: Delivery) -> bytes:
        return TIMESTAMP.pack(*delivery.raw.timestamp())

    def unpack(self, packed: bytes, delivery: Delivery) -> bytes:
        # Few messages fail, so `Partition.original_of` decodes it only then.
        return packed
