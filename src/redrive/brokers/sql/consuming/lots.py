"""A member's parking lots. Whatever the consumer's order, a key's records are kept in that key's slot."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.parking.formats import checksum_of, decode_key
from redrive.brokers.sql.consuming.writer import ChangeWriter
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import SLOTS, TOPIC_SPAN, StoredMessage
from redrive.brokers.sql.operations import Holder
from redrive.brokers.sql.parking import parked_values


class SqlLot(ParkingLot):
    """The lot of one slot, or with no `slot`, of them all. `found` has the keys that were in each."""

    def __init__(
        self,
        database: Database,
        holder: Holder,
        writer: ChangeWriter,
        slot: int | None,
        found: Mapping[int, list[bytes]],
    ) -> None:
        self._database = database
        self._holder = holder
        self._writer = writer
        self._slot = slot
        self._keys = [key for keys in found.values() for key in keys] if slot is None else found.get(slot, [])
        # The lane of a message with no key was made in whichever slot the message was dealt to, and stays there.
        self._stray_lanes = {
            lane: home
            for home, keys in (found.items() if slot is None else ())
            for lane in map(_lane_of, keys)
            if checksum_of(lane) % SLOTS != home
        }

    def keys(self) -> Collection[bytes]:
        """Returns the keys that were found at assignment, and forgets them to free the memory."""
        keys, self._keys = self._keys, []
        return keys

    def put(self, key: bytes, value: bytes) -> asyncio.Future[None]:
        """Queues the record with the receiver's writer, under the slot of its lane."""
        return self._writer.park(self._slot_of(key), key, value)

    async def get(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        """Reads the values, one slot at a time."""
        by_slot = defaultdict(list)
        for key in keys:
            by_slot[self._slot_of(key)].append(key)
        values: dict[bytes, bytes] = {}
        for slot, wanted in by_slot.items():
            values |= await parked_values(self._database, self._holder.queue, slot, wanted)
        return [values.get(key) for key in keys]

    async def delete(self, keys: Sequence[bytes]) -> None:
        """Queues the deletions with the receiver's writer, and waits until they are committed."""
        await all_confirmed([self._writer.park(self._slot_of(key), key, None) for key in keys])

    def pack(self, delivery: Delivery) -> bytes:
        """Encodes the time of publishing, which is all that a stored message has besides the delivery's fields."""
        return msgspec.msgpack.encode(delivery.raw[1].published_at)

    def unpack(self, packed: bytes, delivery: Delivery) -> tuple[int, StoredMessage]:
        """Rebuilds the message's row id and its stored form."""
        stored = StoredMessage(delivery.key, delivery.body, tuple(delivery.headers), msgspec.msgpack.decode(packed))
        return self._holder.topic * TOPIC_SPAN + delivery.position, stored

    def _slot_of(self, key: bytes) -> int:
        if self._slot is not None:
            return self._slot
        lane = _lane_of(key)
        return self._stray_lanes.get(lane, checksum_of(lane) % SLOTS)


def _lane_of(key: bytes) -> bytes:
    return record.lane if (record := decode_key(key)) else key
