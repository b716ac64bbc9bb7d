import asyncio
import secrets
from pathlib import Path

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from redrive import App, BrokerUnreachable, ConfigError, PublishRefused
from redrive.brokers.choose import broker_identity, broker_url
from tests.sql.support import ORDERS, failure, letters, numbers, publish


@pytest.mark.parametrize("scheme", ["postgres", "PostgreSQL", "postgresql+asyncpg"])
async def test_an_app_takes_any_spelling_of_the_url_and_options_from_both_places(database, scheme):
    app = App("billing", postgres={"max_message_bytes": 5})
    async with app.running(database.url.replace("postgresql", scheme) + "?sslmode=disable&retention=60"):
        await app.publish("orders", 1)
        with pytest.raises(Exception, match="max_message_bytes is 5"):
            await app.publish("orders", 123456)
    assert database.sql("SELECT retention FROM redrive_broker") == [(60,)]


@pytest.mark.parametrize("rest", ["me:se/cr?et@db/shop", "db/shop?user=me@corp&password=secret"])
def test_the_name_that_is_shown_holds_no_secret(rest):
    assert broker_identity(broker_url(f"postgres://{rest}")) == "postgresql://db/shop"


@pytest.mark.parametrize(
    ("suffix", "complaint"), [("_absent", "does not exist"), ("?leese=3", "leese"), ("?lease=0", "lease")]
)
async def test_a_wrong_database_or_option_is_named(database, suffix, complaint):
    database.url += suffix
    with pytest.raises(ConfigError, match=complaint):
        await database.open()


async def test_a_name_that_is_too_long_to_index_is_explained(database):
    broker = await database.open()
    with pytest.raises(PublishRefused, match="name of a topic or group"):
        await publish(broker, [1], topic=secrets.token_hex(3000))


async def test_without_declare_nothing_is_created(database):
    with pytest.raises(ConfigError, match="holds no broker yet"):
        await database.open(declare=False)
    assert database.script("SELECT 1 FROM pg_namespace WHERE nspname = 'redrive_broker'") == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("UPDATE redrive_broker SET version = 2", r"newer redrive \(format 2"),
        ("DROP TABLE redrive_routes", "incomplete"),
    ],
)
async def test_another_format_is_refused(database, change, complaint):
    await database.open()
    database.sql(change)
    with pytest.raises(ConfigError, match=complaint):
        await database.open()


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_many_may_create_the_tables_and_the_queue_at_once(database, isolation):
    async def start(number):
        broker = await database.open()
        await publish(broker, [number])
        return await broker.apply([ORDERS])

    name = database.url.rpartition("/")[2]
    database.script(f"ALTER DATABASE {name} SET default_transaction_isolation = '{isolation}'")
    assert not any(findings.faults for findings in await asyncio.gather(*map(start, range(8))))
    member = await database.join()
    assert await member.feed.backlog() == 8
    assert sorted(numbers(await member.finish(8))) == list(range(8))


async def test_alembic_finds_nothing_to_drop(database):
    await database.join()
    database.script("CREATE TABLE mine (id integer)")
    engine = sqlalchemy.create_engine(database.url.replace("postgresql", "postgresql+psycopg"))
    with engine.connect() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), sqlalchemy.MetaData())
    engine.dispose()
    assert [(verb, table.name) for verb, table in differences] == [("remove_table", "mine")]


async def test_a_role_needs_only_the_documented_rights(private_database):
    database = private_database
    owner_url, role_url = database.url, database.url.replace("//postgres@", "//billing@")
    database.script("CREATE ROLE billing LOGIN; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    for _ in range(2):  # It is refused before the tables exist, and again before the grants.
        database.url = role_url
        with pytest.raises(ConfigError, match=r"refused this role.*topology TARGET apply"):
            await database.open()
        database.url = owner_url
        await database.open()

    page = (Path(__file__).parents[2] / "docs/how-to/postgres.md").read_text()
    database.script(page.partition("```sql")[2].partition("```")[0])
    database.url = role_url
    broker, member = await database.open(retention=60), await database.join()
    await publish(broker, [1])
    await member.feed.forward((await member.finish(1))[0], "error", failure())
    assert numbers(await letters(broker)) == [1]
    assert await broker.transport.has_consumer(ORDERS)


async def test_a_server_that_is_down_may_be_tried_again(server, private_database):
    await asyncio.to_thread(server.stop)
    with pytest.raises(BrokerUnreachable, match="cannot be reached"):
        await private_database.open()
    await asyncio.to_thread(server.start)
    await publish(await private_database.open(), [1])
