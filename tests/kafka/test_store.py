"""Logs, leases and the marks of removed letters, on a real broker."""

import asyncio
import time
from contextlib import aclosing

import msgspec
import pytest

from redrive.brokers.choose import build_broker
from redrive.brokers.kafka.transport import KafkaTransport
from redrive.brokers.port import Log, TransportSettings
from redrive.clock import Clock
from redrive.errors import ConfigError
from tests.kafka.rig import DEADLINE


async def store_on(rig, clock):
    transport = KafkaTransport(TransportSettings(rig.url, {}, rig.health, clock))
    rig.push_async_callback(transport.close)
    await transport.open()
    return transport.store


async def entries(store, log, **keywords):
    return [entry async for batch in store.read(log, **keywords) for entry in batch]


async def bodies(rig, broker):
    return [letter.body async for batch in broker.dead_letters(rig.subscription()) for letter in batch]


@pytest.mark.parametrize("kind", ["audit", "journal"])
async def test_a_log_is_read_from_any_position_and_followed_from_before_it_exists(rig, kind):
    store, log = await store_on(rig, Clock()), Log.of(rig.subscription(), kind)
    assert await entries(store, log) == []
    async with aclosing(store.read(log, follow=True)) as tail, asyncio.timeout(DEADLINE):
        followed = asyncio.ensure_future(anext(tail))
        await (await store.lease(log)).release()
        await asyncio.gather(*(store.append(log, data) for data in (b"a", b"", b"c")))
        assert (await followed)[0].data == b"a"
    first, *rest = await entries(store, log)
    assert [entry.data for entry in (first, *rest)] == [b"a", b"", b"c"]
    assert await entries(store, log, after=first.position) == rest
    assert await entries(store, log, after=rest[-1].position) == []


async def test_one_of_several_rivals_gets_a_lease_and_keeps_it_while_it_lives(rig):
    store, log = await store_on(rig, Clock()), Log.of(rig.subscription(), "audit")
    [lease] = filter(None, await asyncio.gather(*(store.lease(log) for _ in range(3))))
    assert await store.lease(log) is None and lease.held
    await lease.release()
    successor = await store.lease(log)
    assert successor.held and not lease.held
    await successor.release()


async def test_a_holder_that_was_frozen_knows_it_and_loses_the_lease(rig):
    lost_time, log = 0, Log.of(rig.subscription(), "audit")
    lease = await (await store_on(rig, Clock(now=lambda: time.monotonic() + lost_time))).lease(log)
    lost_time = 60
    assert not lease.held
    successor = await (await store_on(rig, Clock())).lease(log)
    assert successor.held
    await asyncio.gather(lease.release(), successor.release())


async def test_with_state_the_trail_is_in_postgres_and_the_marks_stay_on_kafka(rig, postgres_database):
    plain = await rig.broker()
    await rig.fill(plain, 3, rig.name("error"))
    # The first creates the database's tables. The second, like an operator's command, may not declare topics.
    for declare in (True, False):
        broker = build_broker(rig.url, {}, rig.health, declare=declare, state=postgres_database)
        rig.push_async_callback(broker.close)
        await broker.open()
    box, log = broker.letter_box(rig.subscription()), Log.of(rig.subscription(), "audit")
    async for batch in box.scan(changing=True):
        await box.remove([letter for letter in batch if box.read(letter).body == b"1"])
    await box.write_log(b"entry")
    assert await bodies(rig, broker) == await bodies(rig, plain) == [b"0", b"2"]
    assert [len(await entries(each.store, log)) for each in (broker, plain)] == [1, 0]


async def test_a_damaged_mark_hides_nothing_and_a_newer_one_is_refused(rig):
    broker, log = await rig.broker(), Log.of(rig.subscription(), "audit")
    await rig.fill(broker, 2, rig.name("error"))
    await broker.store.create(log)
    whole = msgspec.json.encode((1, [("other", 0, -(2**70), 2**70)]))
    damaged = [*(whole[:cut] for cut in range(len(whole) + 1)), b'[1,[["\xff",0,0,1]]]', b"[1," + b"[" * 100_000]
    keys = (b"gone:1", b"digests:1")
    await asyncio.gather(*(broker.store.put(log, key, value) for value in damaged for key in keys))
    assert await bodies(rig, broker) == [b"0", b"1"]
    await broker.store.put(log, b"gone:2", b"[2,{}]")
    with pytest.raises(ConfigError, match="Upgrade redrive"):
        await bodies(rig, broker)
