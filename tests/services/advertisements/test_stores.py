import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import asyncpg
import pytest

from redrive import ConfigError, ServiceOptions, Unavailable
from redrive.outbox import BadData
from redrive_services.advertisements import service
from redrive_services.advertisements.stores import open_store
from redrive_services.common.batches import Batches
from redrive_services.common.postgres import Postgres
from redrive_services.common.sqlite import open_sqlite
from redrive_services.common.urls import PostgresUrl

ADS = "/api/v1/ads"


async def execute(url, script):
    connection = await asyncpg.connect(url)
    try:
        return await connection.execute(script)
    finally:
        await connection.close()


async def test_the_originals_tables_open_through_vcap_services(start, postgres_database, monkeypatch):
    await execute(
        postgres_database,
        """CREATE TABLE ADVERTISEMENTS (id BIGINT NOT NULL, CREATEDAT TIMESTAMP, MODIFIEDAT TIMESTAMP,
               mytitle VARCHAR(255), VERSION BIGINT, PRIMARY KEY (id));
           CREATE TABLE SEQUENCE (SEQ_NAME VARCHAR(50) NOT NULL, SEQ_COUNT DECIMAL(38), PRIMARY KEY (SEQ_NAME));
           INSERT INTO SEQUENCE VALUES ('SEQ_GEN', 50);
           INSERT INTO ADVERTISEMENTS VALUES (7, '2017-07-04 10:00:00.123', NULL, 'Old sofa', 3)""",
    )
    uri = postgres_database.replace("postgresql:", "postgres:")
    bound = {"logs": [{"name": "x"}], "postgresql-9.3": [{"credentials": {"uri": uri}}]}
    monkeypatch.setenv("VCAP_SERVICES", json.dumps(bound))
    client = await start(None)
    old = (await client.get(f"{ADS}/7")).json()
    assert datetime.fromisoformat(old["metadata"]["createdAt"]) == datetime(2017, 7, 4, 10, 0, 0, 123000).astimezone()
    assert (await client.put(f"{ADS}/7", json=old)).json()["metadata"]["version"] == 4
    assert (await client.post(ADS, json={"title": "a"})).json()["id"] == 51
    await execute(postgres_database, "UPDATE SEQUENCE SET SEQ_COUNT = SEQ_COUNT + 50")  # The original takes a block.
    assert (await client.post(ADS, json={"title": "b"})).json()["id"] == 102


async def test_instances_that_start_together_share_the_tables(start, store):
    clients = await asyncio.gather(*(start(store) for _ in range(3)))
    replies = await asyncio.gather(*(client.post(ADS, json={"title": "a"}) for client in clients * 5))
    assert len({reply.json()["id"] for reply in replies}) == 15


async def test_ads_that_arrive_together_keep_their_own_titles_and_fail_alone(postgres_database):
    async with open_store(PostgresUrl(postgres_database)) as store:
        await execute(postgres_database, "ALTER TABLE advertisements ADD CHECK (mytitle <> 'bad')")
        assert [(ad.id, ad.title) for ad in await asyncio.gather(*map(store.add, "cab"))] == [*enumerate("cab", 1)]
        first, bad, last = await asyncio.gather(*map(store.add, ["d", "bad", "e"]), return_exceptions=True)
        assert (first.title, type(bad), last.title) == ("d", BadData, "e")


async def test_a_stalled_database_is_not_waited_for_once_for_each_batch(postgres_database, monkeypatch):
    attempts = []

    async def stalled(database, query, titles, now):
        attempts.append(titles)
        await asyncio.sleep(0)
        raise Unavailable("PostgreSQL is not answering")

    monkeypatch.setattr(Postgres, "fetch", stalled)
    async with open_store(PostgresUrl(postgres_database)) as store:
        outcomes = await asyncio.gather(*map(store.add, "a" * 3000), return_exceptions=True)
    assert ({type(outcome) for outcome in outcomes}, len(attempts)) == ({Unavailable}, 1)


async def test_one_who_comes_during_a_failing_batch_gets_a_try_of_its_own():
    async def work(items):
        if items == ["early"]:
            late.append(batches.submit("late"))
            raise Unavailable("down")
        return items

    batches, late = Batches(work), []
    with pytest.raises(Unavailable):
        await batches.submit("early")
    assert await late[0] == "late"


async def test_a_database_outage_is_a_503_and_passes(start, postgres_url, postgres_database):
    client, name = await start(postgres_database), postgres_database.rpartition("/")[2]
    await execute(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await execute(
        postgres_url, f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    assert [(await client.get(ADS)).status_code for _ in range(3)] == [503] * 3
    await execute(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert (await client.get(ADS)).status_code == 200


async def test_sqlite_writes_share_a_commit_and_fail_alone(tmp_path):
    def insert(number, statements):
        def change(connection):
            connection.set_trace_callback(statements.append)
            connection.execute("INSERT INTO numbers VALUES (?)", (number,))
            return 6 // number

        return change

    async with open_sqlite(tmp_path / "s.db", "test", [["CREATE TABLE numbers (n)"]]) as database:
        statements = []
        writes = (database.write(insert(number, statements)) for number in range(3))
        failed, *results = await asyncio.gather(*writes, return_exceptions=True)
        assert (type(failed), results, statements.count("COMMIT")) == (ZeroDivisionError, [6, 3], 1)
        assert database.read("SELECT n FROM numbers") == [(1,), (2,)]


async def test_a_newer_sqlite_file_is_refused(start):
    await start()
    with closing(sqlite3.connect("ads.db")) as connection, connection:
        connection.execute("UPDATE store_versions SET version = 99")
    with pytest.raises(ConfigError, match="newer redrive"):
        async with open_sqlite("ads.db", "advertisements", [[]]):
            pass


@pytest.mark.parametrize(
    ("variables", "store", "words"),
    [
        ({"USER_ROUTE": ""}, "sqlite:///a.db", "Set USER_ROUTE"),
        ({"USER_ROUTE": "users:8080"}, "sqlite:///a.db", "Set USER_ROUTE"),
        ({}, None, "--store sqlite:///ads.db"),
        ({}, "mysql://me:secret@db/ads", "The store must be"),
        ({}, "sqlite://a.db", "The store must be"),
        ({"VCAP_SERVICES": "{secret"}, None, "VCAP_SERVICES is not"),
        ({"PORT": "http"}, "sqlite:///a.db", "PORT must be"),
    ],
)
def test_a_bad_setting_is_named(users, monkeypatch, variables, store, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=words) as raised:
        service(ServiceOptions(store=store))
    assert "secret" not in str(raised.value)


def test_it_listens_on_loopback_unless_on_cloud_foundry(users, monkeypatch):
    options = ServiceOptions(store="sqlite:///a.db")
    assert service(options).http == ("127.0.0.1", 8080)
    monkeypatch.setenv("VCAP_APPLICATION", '{"name": "ads"}')
    monkeypatch.setenv("PORT", "61000")
    assert service(options).http == ("0.0.0.0", 61000)
