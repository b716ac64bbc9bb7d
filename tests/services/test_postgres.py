"""Each service's PostgreSQL store in real set-ups: a restricted role, a pooler, and an instance that freezes."""

import asyncio

import pytest

from redrive import Unavailable
from redrive.outbox import Outgoing
from redrive_services.advertisements import stores as advertisements
from redrive_services.common.postgres import open_postgres
from redrive_services.common.urls import parse_store
from redrive_services.missions import stores as missions
from redrive_services.respondent_data import stores as respondent_data


async def use_advertisements(url):
    async with advertisements.open_store(parse_store(url)) as store:
        ads = await asyncio.gather(*(store.add(f"ad {number}") for number in range(20)))
        assert await asyncio.gather(*(store.get(ad.id) for ad in ads)) == ads


async def use_missions(url):
    async with missions.open_store(parse_store(url)) as store:
        notes = [f"note {number}" for number in range(20)]
        await asyncio.gather(*map(store.add_note, notes))
        assert all(await asyncio.gather(*map(store.has_note, notes)))


async def use_respondent_data(url):
    async with respondent_data.open_store(parse_store(url)) as store:
        await store.announce([Outgoing("events", "hello", "key")])
        assert not any(await asyncio.gather(*(store.cases_at(str(uprn)) for uprn in range(20))))
        assert (await store.outbox.events())[-1].body == b"hello"


every_store = pytest.mark.parametrize("use", [use_advertisements, use_missions, use_respondent_data])


@every_store
async def test_a_role_with_only_data_rights_is_enough_once_the_tables_exist(use, postgres_database, data_role):
    await use(postgres_database)
    await use(await data_role())


@every_store
async def test_it_works_through_pgbouncer_with_other_clients_options(use, pgbouncer_database):
    for _ in range(2):
        await use(pgbouncer_database.replace("://", "+psycopg://") + "?connect_timeout=3&keepalives=1&ssl=prefer")


async def test_an_instance_that_freezes_in_a_transaction_loses_its_locks(postgres_database, monkeypatch):
    async with open_postgres(postgres_database, "test", [], None) as database:
        monkeypatch.setattr("redrive_services.common.postgres._TIMEOUT", 3)
        with pytest.raises(Unavailable):
            async with database.transaction() as frozen:
                monkeypatch.undo()
                await frozen.execute("SELECT pg_advisory_xact_lock(1)")
                taken = await database.fetch("SELECT true FROM pg_advisory_xact_lock(1)")
        assert taken[0][0]
