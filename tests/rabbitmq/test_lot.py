"""The parking lot as a table: what it keeps from one owner to the next, and how much room that takes."""

import asyncio
import json
import random
from contextlib import asynccontextmanager

import msgspec
import pytest
from pika import spec

from redrive import ConfigError
from redrive.brokers.rabbitmq.parking import consumer
from redrive.brokers.rabbitmq.parking.entries import encode_entry
from redrive.brokers.rabbitmq.parking.lot import QueueLot
from redrive.brokers.rabbitmq.wire.errors import Closed
from tests.rabbitmq.support import bodies, until

own_server = pytest.mark.xdist_group("own-rabbitmq")


async def declare(other):
    app = other.app()
    async with other.broker() as broker:
        await broker.apply([app.subscription])
    return app


@asynccontextmanager
async def in_line(other, *, load=True):
    async with other.broker() as broker:
        transport = broker.transport
        lot = await QueueLot.join(transport._connection.require(), transport._publisher, f"{other.name}.g.parked")
        try:
            if load:
                await lot.load()
            yield lot
        finally:
            await lot.close()


async def put(lot, records):
    await asyncio.gather(*{lot.put(key, value) for key, value in records.items()})


async def content(lot):
    keys = list(lot.keys())
    return dict(zip(keys, await lot.get(keys), strict=True))


async def read(other, app, wanted=()):
    async with other.broker() as broker:
        return [lot async for lot in broker.transport.read_lots(app.subscription, wanted)]


async def test_each_owner_finds_exactly_what_the_last_one_left(other):
    await declare(other)
    chance, expected = random.Random(1), {}
    for _ in range(6):
        async with in_line(other) as lot:
            assert await content(lot) == expected
            for _ in range(15):
                new = {chance.randbytes(12): chance.randbytes(chance.choice([0, 300, 150_000])) for _ in range(10)}
                await put(lot, new | dict(list(expected.items())[:2]))
                expected |= new
                gone = chance.sample(list(expected), 9)
                await lot.delete([*gone, b"never there"])
                assert await lot.get(gone) == [None] * 9
                expected = {key: value for key, value in expected.items() if key not in gone}


async def test_one_old_record_does_not_keep_all_later_ones_in_the_queue_or_on_disk(other):
    await declare(other)
    async with in_line(other) as lot:
        await put(lot, {b"old": b"kept"})
        for number in range(100):
            await put(lot, {b"%d" % number: bytes(500_000)})
            await lot.delete([b"%d" % number])
        entries = lot.log._index.entries
        await until(lambda: sum(entry.body.length for entry in entries) < 2**20)
        assert len({entry.body.segment for entry in entries}) == 1
    assert await until(lambda: other.count(f"{other.name}.g.parked")) < 30
    async with in_line(other) as lot:
        assert await content(lot) == {b"old": b"kept"}


async def test_an_owner_keeps_its_place_past_the_largest_prefetch(other, monkeypatch):
    monkeypatch.setattr(consumer, "PAGE", 7)
    await declare(other)
    expected = {b"%d" % number: b"%d" % number for number in range(40)}
    async with in_line(other) as first, in_line(other, load=False) as second:
        for key, value in expected.items():
            await first.put(key, value)
        assert not second.log.active.is_set()
        await first.close()
        await second.load()
        assert await content(second) == expected


async def test_a_record_may_be_larger_than_the_largest_message_and_is_read_with_or_without_an_owner(other):
    app, large = await declare(other), random.randbytes(17 * 2**20)
    async with in_line(other) as lot:
        await put(lot, {b"large": large, b"unwanted": b"x"})
        assert await read(other, app, [b"large", b"absent"]) == [{b"large": large, b"unwanted": b""}]
    assert await asyncio.gather(*(read(other, app, [b"large"]) for _ in range(2))) == [
        [{b"large": large, b"unwanted": b""}]
    ] * 2  # fmt: skip


async def test_a_late_write_of_a_former_owner_brings_nothing_back(other):
    await declare(other)
    async with in_line(other) as lot:
        await put(lot, {b"key": b"value"})
        [name] = lot.log.names
        await lot.delete([b"key"])
        other.publish("", f"{other.name}.g.parked", encode_entry(1, 10_000, {name: b"value"}, []))
        await put(lot, {b"later": b""})
        await until(lambda: not lot.log._strays)
    async with in_line(other) as lot:
        assert await content(lot) == {b"later": b""}


async def test_an_owner_whose_messages_rabbitmq_took_back_gives_up(other):
    """A network partition does that without closing the channel."""
    await declare(other)
    async with in_line(other) as lot:
        await put(lot, {b"key": b"value"})
        lot._consumer.channel.tell(spec.Basic.Nack(lot.log._index.entries[-1].tag, requeue=True))
        with pytest.raises(Closed, match="took its parked messages back"):
            await asyncio.wait_for(lot.running, 30)


async def test_a_half_written_record_and_a_strangers_message_are_passed_over(other):
    await declare(other)
    other.publish("", f"{other.name}.g.parked", b"not ours")
    other.publish("", f"{other.name}.g.parked", encode_entry(1, 1, {b"half\0\0\0\2": b"first of two"}, []))
    async with in_line(other) as lot:
        assert await content(lot) == {}
        await lot.delete([b"any"])
        assert not lot.log.names


async def test_a_lot_in_a_newer_format_stops_start_up(other):
    app = await declare(other)
    other.publish("", f"{other.name}.g.parked", msgspec.msgpack.encode({"version": 2}))
    with pytest.raises(ConfigError, match="A parking lot"):
        await app.running(other.url).__aenter__()


async def test_a_deleted_lot_ends_the_receiver_and_is_declared_again(other):
    app = other.app()
    async with app.running(other.url) as runtime:
        await asyncio.to_thread(other.delete, f"{other.name}.g.parked")
        await until(runtime.problems)
        await until(lambda: not runtime.problems())
        await app.publish(other.name, b"x")
        await until(lambda: app.seen)
        assert other.exists(f"{other.name}.g.parked")


@own_server
async def test_a_policys_delivery_limit_drops_no_record(own, own_server):
    policy = json.dumps({"delivery-limit": 6})
    own_server.ctl("set_policy", "--apply-to", "queues", own.name, f"^{own.name}.g.parked$", policy)
    app = await declare(own)
    async with in_line(own) as lot:
        await put(lot, {b"key": bytes(200_000)})
    for _ in range(15):
        assert await read(own, app, [b"key"]) == [{b"key": bytes(200_000)}]


@own_server
async def test_a_consumer_takes_over_its_lot_while_an_alarm_blocks_publishing(own, own_server):
    app = await declare(own)
    async with in_line(own) as lot:
        await put(lot, {b"key": b"value"})
    own.publish(own.name, "", b"x")
    own_server.ctl("eval", "rabbit_alarm:set_alarm({{resource_limit, memory, node()}, []}).")
    try:
        async with app.running(own.url) as runtime:
            await until(lambda: bodies(app) == [b"x"])
            assert [lot async for lot in runtime.broker.transport.read_lots(app.subscription, [b"key"])] == [
                {b"key": b"value"}
            ]
    finally:
        own_server.ctl("eval", "rabbit_alarm:clear_alarm({resource_limit, memory, node()}).")
