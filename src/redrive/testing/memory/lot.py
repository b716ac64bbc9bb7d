"""A parking lot of the in-memory broker."""

import asyncio
from collections.abc import Collection, Sequence
from functools import partial
from operator import setitem

import msgspec

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery
from redrive.errors import BrokerUnreachable
from redrive.message import FrozenProperties, Headers
from redrive.testing.memory.cluster import UNREACHABLE, Cluster, apply_write
from redrive.testing.memory.topics import Published


def unpacked(packed: bytes, delivery: Delivery) -> Published:
    """Returns a parked message as it was published. `packed` is what `MemoryLot.pack` returned for it."""
    timestamp, routing_key, properties = msgspec.msgpack.decode(packed)
    return Published(
        delivery.key,
        delivery.body,
        Headers(delivery.headers),
        timestamp=timestamp,
        routing_key=routing_key,
        properties=FrozenProperties(properties),
    )


class MemoryLot(ParkingLot):
    """A parking lot in memory.

    Faults strike it under the name `CONSUMER.parked`. Like Kafka's, it takes writes from a former owner too.
    """

    def __init__(self, cluster: Cluster, consumer: str, records: dict[bytes, bytes]) -> None:
        self._cluster = cluster
        self._name = f"{consumer}.parked"
        self._records = records

    def keys(self) -> Collection[bytes]:
        return list(self._records)

    def put(self, key: bytes, value: bytes) -> asyncio.Future[None]:
        cluster, confirmation = self._cluster, asyncio.get_running_loop().create_future()
        store = partial(setitem, self._records, key, value)
        cluster.later(cluster.latency(), partial(apply_write, cluster, self._name, store, confirmation))
        return confirmation

    async def get(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        await self._reach()
        return [self._records.get(key) for key in keys]

    async def delete(self, keys: Sequence[bytes]) -> None:
        # Keys are deleted one at a time, so that a crash can come between two.
        for key in keys:
            await self._reach(1 / len(keys))
            self._records.pop(key, None)

    def pack(self, delivery: Delivery) -> bytes:
        return msgspec.msgpack.encode(delivery.shard.envelope(delivery), enc_hook=dict)

    def unpack(self, packed: bytes, delivery: Delivery) -> Published:
        return unpacked(packed, delivery)

    async def _reach(self, share: float = 1.0) -> None:
        await asyncio.sleep(self._cluster.latency() * share)
        if self._cluster.down:
            raise BrokerUnreachable(UNREACHABLE)
