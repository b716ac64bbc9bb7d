"""The contract of `ParkingLot` and `Transport.read_lots`, with no engine above them."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery, Shard
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.subscription import Subscription
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs_parking
from redrive.testing.conformance.waiting import DEADLINE

RECORDS = {b"empty": b"", b"odd\x00\xff'": b"\x00\xff", b"long" * 250: b"v", b"large": bytes(range(256)) * 2000}


class Owner:
    """Stands in for the engine, and keeps the lots that it is given."""

    def __init__(self) -> None:
        self.lots: dict[Shard, ParkingLot] = {}
        self.keys: dict[Shard, set[bytes]] = {}

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot]) -> None:
        self.lots |= lots
        self.keys |= {shard: set(lot.keys()) for shard, lot in lots.items()}

    async def revoked(self, shards: Collection[Shard]) -> None: ...

    async def lost(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None: ...


@asynccontextmanager
async def owning(broker: Harness, subscription: Subscription) -> AsyncIterator[tuple[ParkingLot, set[bytes]]]:
    """The lot of the shard that holds the topic's one message, with its keys. Every other lot must be empty."""
    feed, owner = broker.client.feed(subscription), Owner()
    await feed.start(owner)
    try:
        (delivery,) = await asyncio.wait_for(feed.fetch(10, 2**20), DEADLINE)
        keys = owner.keys.pop(delivery.shard)
        assert not any(owner.keys.values())
        yield owner.lots[delivery.shard], keys
    finally:
        await feed.close()


async def declared(broker: Harness, name: str = "billing") -> Subscription:
    await broker.declare(app := broker.idle_app(name))
    return app.consumers[0].subscription


@needs_parking
async def test_records_go_from_owner_to_owner_until_they_are_deleted(broker: Harness) -> None:
    subscription = await declared(broker)
    await broker.publish([0], key="a")
    many = {b"number %d" % number: b"%d" % number for number in range(500)}
    async with owning(broker, subscription) as (lot, keys):
        assert not keys
        await all_confirmed([lot.put(key, value) for key, value in (RECORDS | many).items()])
        await lot.put(b"large", RECORDS[b"large"])
        assert list(await lot.get(list(RECORDS))) == list(RECORDS.values())

    async with owning(broker, subscription) as (lot, keys):
        assert keys == {*RECORDS, *many}
        assert list(await lot.get([*reversed(many), *RECORDS])) == [*reversed(many.values()), *RECORDS.values()]
        await lot.delete([*many, b"large", b"never put"])
        await lot.delete([b"large"])

    async with owning(broker, subscription) as (lot, keys):
        assert keys == RECORDS.keys() - {b"large"}
        assert list(await lot.get([b"odd\x00\xff'"])) == [b"\x00\xff"]


@needs_parking
async def test_anyone_can_read_a_consumers_lots_and_reading_changes_nothing(broker: Harness) -> None:
    subscription, other = await declared(broker), await declared(broker, "shipping")
    await broker.publish([0], key="a")
    read_lots = broker.client.transport.read_lots
    assert not any([lot async for lot in read_lots(subscription)])

    async def check() -> None:
        (found,) = filter(None, [lot async for lot in read_lots(subscription, [b"large", b"never put"])])
        assert (set(found), found[b"large"]) == (set(RECORDS), RECORDS[b"large"])
        assert not any([lot async for lot in read_lots(other)])

    async with owning(broker, subscription) as (lot, _):
        await all_confirmed([lot.put(key, value) for key, value in RECORDS.items()])
        await check()
    await check()
    async with owning(broker, subscription) as (lot, _):
        assert list(await lot.get(list(RECORDS))) == list(RECORDS.values())
