"""The store of redrive's own records: the broker's, or the `state` database's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from redrive.brokers.port import Entry, Lease, Log, Store
from redrive.brokers.shared.leases import wait_to_acquire
from redrive.control.logs import AppLogs
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import DEADLINE


async def declared_log(broker: Harness, name: str = "billing") -> Log:
    """A consumer's audit log, which may not exist until its lease has been taken."""
    await broker.declare(app := broker.idle_app(name))
    return Log.of(app.consumers[0].subscription, "audit")


async def created_log(broker: Harness, name: str = "billing") -> Log:
    log = await declared_log(broker, name)
    await (await take_lease(broker.client.store, log)).release()
    return log


async def take_lease(store: Store, log: Log) -> Lease:
    return await wait_to_acquire(lambda: store.lease(log), log.name)


async def entries(store: Store, log: Log, after: int = 0) -> list[Entry]:
    return [entry async for batch in store.read(log, after=after) for entry in batch]


@asynccontextmanager
async def another_client(broker: Harness) -> AsyncIterator[Store]:
    async with broker.running(broker.app("other")) as runtime:
        yield broker.client_of(runtime).store


async def test_a_log_that_does_not_exist_is_empty(broker: Harness) -> None:
    assert await entries(broker.client.store, Log(f"{broker.topic}.nobody", "audit", broker.topic)) == []


async def test_another_client_reads_each_logs_own_entries_whole_and_in_order(broker: Harness) -> None:
    store, log, neighbour = broker.client.store, await created_log(broker), await created_log(broker, "shipping")
    written = [b"", b"\x00\xff", b"twice", b"twice", b"x" * 100_000, *(b"%d" % number for number in range(2500))]
    await asyncio.gather(store.append(neighbour, b"next door"), *[store.append(log, data) for data in written])
    async with another_client(broker) as other:
        found = await entries(other, log)
        assert [entry.data for entry in await entries(other, neighbour)] == [b"next door"]
    assert [entry.data for entry in found] == written
    positions = [entry.position for entry in found]
    assert positions[0] > 0 and positions == sorted(set(positions))


async def test_a_read_begins_after_the_position_given(broker: Harness) -> None:
    store, log = broker.client.store, await created_log(broker)
    await asyncio.gather(*[store.append(log, b"%d" % number) for number in range(5)])
    found = await entries(store, log)
    assert len(found) == 5
    for place in (0, 2, 4):
        assert await entries(store, log, found[place].position) == found[place + 1 :]


async def test_a_logs_newest_entries_can_be_read_alone(broker: Harness) -> None:
    await broker.declare(app := broker.idle_app())
    store, log = broker.client.store, AppLogs.of(app.name, app.consumers).heartbeats
    await store.ensure(log, create=True)
    await store.ensure(log, create=False)
    await asyncio.gather(*[store.append(log, b"%d" % number) for number in range(500)])
    newest = [int(entry.data) async for batch in store.read(log, last=20) for entry in batch]
    assert 15 <= len(newest) <= 25 and newest == list(range(500 - len(newest), 500))


async def test_a_follower_gets_the_old_entries_and_then_each_new_one(broker: Harness) -> None:
    store, log, seen = broker.client.store, await created_log(broker), []
    await asyncio.gather(store.append(log, b"passed over"), store.append(log, b"0"))
    first, _ = await entries(store, log)
    async with (
        another_client(broker) as other,
        aclosing(other.read(log, after=first.position, follow=True)) as batches,
        asyncio.timeout(DEADLINE),
    ):
        async for batch in batches:
            seen += [entry.data for entry in batch]
            if len(seen) >= 3:
                break
            if batch:
                await store.append(log, b"%d" % len(seen))
    assert seen == [b"0", b"1", b"2"]


async def test_a_lease_has_one_holder_until_it_is_released(broker: Harness) -> None:
    store, log, neighbour = broker.client.store, await declared_log(broker), await declared_log(broker, "shipping")
    async with another_client(broker) as other:
        first = await take_lease(store, log)
        assert list(await asyncio.gather(other.lease(log), store.lease(log))) == [None, None]
        await (await take_lease(other, neighbour)).release()
        assert first.held

        await first.release()
        second = await take_lease(other, log)
        assert (first.held, second.held) == (False, True)

        # A late release by the earlier holder must not free the lease of the later one.
        await first.release()
        assert await store.lease(log) is None
        await second.release()
