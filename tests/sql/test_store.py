"""The store works alone, with no subscription, as it does for `--state`."""

import asyncio
from contextlib import aclosing

from redrive.brokers.port import Entry, Log
from redrive.brokers.sql.pruning import JOURNAL_LENGTH
from tests.sql.support import until

AUDIT, JOURNAL = Log("orders.billing", "audit", "orders"), Log("orders.billing", "journal", "orders")


async def store_of(database, **options):
    return (await database.open(**options)).transport.store


async def entries(store, log, **options):
    return [entry async for batch in store.read(log, **options) for entry in batch]


async def test_a_log_is_created_by_its_first_entry_even_where_topics_may_not_be(database):
    await database.open()
    store = await store_of(database, declare=False)
    assert await entries(store, AUDIT) == []
    await asyncio.gather(*(store.append(AUDIT, data) for data in (b"a", b"", b"\0")))
    assert await entries(store, AUDIT) == [Entry(1, b"a"), Entry(2, b""), Entry(3, b"\0")]
    assert await entries(store, AUDIT, after=2) == [Entry(3, b"\0")]
    assert await entries(store, JOURNAL) == []


async def test_a_follower_gets_each_entry_once(database):
    writer, reader = await store_of(database), await store_of(database)
    async with aclosing(reader.read(AUDIT, follow=True)) as batches:
        for position in (1, 2):
            batch = asyncio.ensure_future(anext(batches))
            await writer.append(AUDIT, b"entry")
            assert await batch == [Entry(position, b"entry")]


async def test_a_lease_has_one_holder_at_a_time(database):
    first, second = await store_of(database), await store_of(database)
    audit, journal = await first.lease(AUDIT), await second.lease(JOURNAL)
    assert (audit.held, journal.held) == (True, True)
    assert (await first.lease(AUDIT), await second.lease(AUDIT)) == (None, None)
    await audit.release()
    successor = await second.lease(AUDIT)
    assert (audit.held, successor.held) == (False, True)
    await asyncio.gather(successor.release(), journal.release())


async def test_a_journal_keeps_its_newest_entries_and_an_audit_trail_keeps_all(database):
    store = await store_of(database, retention=0)
    await store.append(AUDIT, b"kept")
    await asyncio.gather(*{store.append(JOURNAL, b"") for _ in range(JOURNAL_LENGTH + 5)})
    await until(lambda: database.count("redrive_messages") == JOURNAL_LENGTH + 1)
    assert (await entries(store, JOURNAL))[0].position == 6
    assert await entries(store, AUDIT) == [Entry(1, b"kept")]
