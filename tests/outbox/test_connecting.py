"""Connecting with the application's own URL, directly and through PgBouncer."""

import asyncio
from urllib.parse import urlsplit

import asyncpg
import pytest

from redrive import ConfigError
from redrive.postgres import PostgresDatabase, _connect_arguments


async def ask(url, query):
    async with PostgresDatabase(url).pool() as pool:
        return await pool.fetchval(query)


@pytest.mark.parametrize(
    "query",
    [
        "connect_timeout=3",
        "keepalives=1&keepalives_idle=30&tcp_user_timeout=1000",
        "ssl=prefer",
        "sslmode=disable&gssencmode=disable&channel_binding=prefer&client_encoding=latin1",
        "prepared_statement_cache_size=0&timeout=5&pgbouncer=true",
    ],
)
async def test_other_clients_options_are_accepted(postgres_url, query):
    url = postgres_url.replace("postgresql", "postgresql+psycopg")
    assert await ask(f"{url}?{query}", "SELECT 'é'") == "é"


async def test_options_for_the_server_reach_it(postgres_url):
    url = f"{postgres_url}?options=-c%20search_path%3Dshop&application_name=till"
    assert await ask(url, "SELECT current_setting('search_path') || current_setting('application_name')") == "shoptill"


async def test_each_of_sqlalchemys_hosts_is_tried(postgres_url):
    server = urlsplit(postgres_url)
    url = f"postgresql://{server.username}@{server.path}?host={server.hostname}:{server.port}&host=/no/such/folder"
    assert await ask(url, "SELECT 1") == 1


@pytest.mark.parametrize("query", ["ssl=require", "ssl=true", "channel_binding=require", "sslrootcert=system"])
async def test_a_demand_for_tls_is_kept(postgres_url, query):
    with pytest.raises(ConnectionError, match="rejected SSL"):
        await ask(f"{postgres_url}?{query}", "SELECT 1")


@pytest.mark.parametrize(
    ("given", "passed_on"),
    [
        ("me:a/b#c?d%40@db/shop", "me:a%2Fb%23c%3Fd%40@db/shop?"),
        ("me@corp:pw@db/shop", "me%40corp:pw@db/shop?"),
        ("db:5432/shop?user=me@corp", "db:5432/shop?user=me%40corp"),
    ],
)
def test_credentials_are_read_as_sqlalchemy_reads_them(given, passed_on):
    assert _connect_arguments(f"postgres://{given}")["dsn"] == f"postgresql://{passed_on}"


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("me:se@cret@127.0.0.1/shop", "Percent-encode"),
        ("me:cret@127.0.0.1:port/shop", "does not parse"),
        ("me:cret@127.0.0.1/shop?connect_timeout=soon", "number of seconds"),
        ("me:cret@127.0.0.1/shop?sslmode=maybe", "sslmode"),
        ("me:cret@127.0.0.1/shop?gssencmode=require", "cannot honour gssencmode"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(rest, complaint):
    with pytest.raises(ConfigError, match=complaint) as raised:
        await PostgresDatabase(f"postgresql://{rest}").connect()
    assert "cret" not in str(raised.value)


async def test_a_direct_connection_keeps_its_prepared_statements(postgres_url):
    assert await ask(postgres_url, "SELECT count(*) FROM pg_prepared_statements") == 1


async def test_a_pool_works_through_pgbouncer_which_keeps_no_session(pgbouncer_database):
    async def work(pool, worker):
        for number in range(20):
            await pool.executemany("INSERT INTO numbers VALUES ($1)", [(number,), (worker,)])
            assert await pool.fetchval("SELECT $1::bigint[]", [worker, number]) == [worker, number]

    async with PostgresDatabase(pgbouncer_database).pool() as pool:
        await pool.execute("CREATE TABLE numbers (number int)")
        await asyncio.gather(*(work(pool, worker) for worker in range(5)))
        assert await pool.fetchval("SELECT count(*) FROM numbers") == 200
    async with asyncpg.create_pool(pgbouncer_database, min_size=1) as pool:
        # From 1.21, PgBouncer can keep track of prepared statements itself, but never of the rest of a session.
        await pool.execute("PREPARE one AS SELECT 1")
        with pytest.raises(asyncpg.InvalidSQLStatementNameError):
            await pool.execute("EXECUTE one")
