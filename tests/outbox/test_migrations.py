"""The tables beside Alembic, and in a team's own migrations."""

import os
import sys
from functools import partial

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from redrive import ConfigError
from redrive.outbox import Inbox, Outbox
from tests.outbox import format_1
from tests.outbox.firestore_standin import client_for
from tests.outbox.fixtures import eventually
from tests.packaging.installs import uv
from tools.servers.process import output_of

ENV = """
import os
import sqlalchemy as sa
from alembic import context

url, metadata = os.environ["DATABASE_URL"], sa.MetaData()
sa.Table("orders", metadata, sa.Column("id", sa.Integer, primary_key=True))
{models}
with sa.create_engine(url).begin() as connection:
    context.configure(connection, target_metadata=metadata, include_schemas={include_schemas})
    context.run_migrations()
"""
COMMANDS = """
import os
from alembic.config import main

main(["init", "migrations"])
os.replace("env.py", "migrations/env.py")
main(["revision", "--autogenerate"])
main(["upgrade", "head"])
main(["check"])
"""
OUR_TABLES = """
from redrive.outbox import Inbox, Outbox
Outbox(url).sqlalchemy_table(metadata)
Inbox(url, "shop").sqlalchemy_table(metadata)
"""
only_postgres = pytest.mark.parametrize("engine", ["postgresql"], indirect=True)
only_sqlite = pytest.mark.parametrize("engine", ["sqlite"], indirect=True)


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request, tmp_path):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/shop.db"
    else:
        url = request.getfixturevalue("postgres_database").replace("://", "+psycopg://")
    return sa.create_engine(url, poolclass=sa.NullPool)


def url_of(engine):
    return engine.url.render_as_string(hide_password=False)


def run(engine, *statements):
    with engine.begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def autogenerate_and_upgrade(engine, folder, models="", include_schemas=False, **variables):
    """Runs Alembic's own commands in a process that knows nothing of redrive, unless `models` imports it."""
    (folder / "env.py").write_text(ENV.format(models=models, include_schemas=include_schemas))
    variables["DATABASE_URL"] = url_of(engine)
    output_of([sys.executable, "-c", COMMANDS], cwd=folder, env=os.environ | variables)


async def assert_old_rows_are_there(engine):
    async with Outbox(url_of(engine)) as outbox, Inbox(url_of(engine), "shop") as inbox:
        assert [event.body for event in await outbox.events()] == [b"a1"]
        with engine.begin() as connection:
            assert not inbox.first_time_sync(connection, "m")


async def assert_events_flow(engine, broker):
    async with Outbox(url_of(engine)).relaying(broker) as outbox, Inbox(url_of(engine), "shop") as inbox:
        with engine.begin() as connection:
            assert [inbox.first_time_sync(connection, "new") for _ in range(2)] == [True, False]
            outbox.add_sync(connection, "orders", "new", key="k")
        await eventually(lambda: "new" in broker.sent)


@pytest.mark.parametrize("include_schemas", [False, True])
async def test_autogenerate_keeps_our_tables_and_still_drops_others(engine, tmp_path, include_schemas):
    run(engine, *format_1.statements(engine.name), "CREATE TABLE obsolete (id INTEGER)")
    async with Outbox(url_of(engine), table="shop_events"):
        pass
    autogenerate_and_upgrade(engine, tmp_path, include_schemas=include_schemas)
    ours = {"redrive_tables", "redrive_outbox", "redrive_inbox", "shop_events"}
    assert set(sa.inspect(engine).get_table_names()) == {"alembic_version", "orders", *ours}
    assert len(sa.inspect(engine).get_indexes("redrive_outbox")) == 4
    await assert_old_rows_are_there(engine)


@only_postgres
async def test_each_schema_on_the_search_path_has_its_own_tables_which_autogenerate_keeps(engine, tmp_path):
    run(engine, *format_1.statements(engine.name), "CREATE SCHEMA tenant")
    url = f"{url_of(engine)}?options=-c%20search_path%3Dtenant,public"
    async with Outbox(url) as outbox, Outbox(url, table="shop_events"):
        assert await outbox.events() == []
    autogenerate_and_upgrade(engine, tmp_path, include_schemas=True)
    assert set(sa.inspect(engine).get_table_names("tenant")) == {"redrive_tables", "redrive_outbox", "shop_events"}


@only_sqlite
@pytest.mark.parametrize(("version", "models"), [("1.17.2", "import redrive.outbox"), ("1.18.0", "")])
async def test_earlier_alembics_keep_our_tables_too(engine, tmp_path, version, models):
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path / "old", f"alembic=={version}")
    run(engine, *format_1.statements(engine.name))
    models += f"\nimport alembic; assert alembic.__version__ == {version!r}"
    autogenerate_and_upgrade(engine, tmp_path, models, PYTHONPATH=str(tmp_path / "old"))
    await assert_old_rows_are_there(engine)


@only_postgres
@pytest.mark.parametrize("age", ["new", "old"])
async def test_postgres_refuses_to_drop_our_tables_by_accident(engine, age):
    run(engine, *(format_1.statements(engine.name) if age == "old" else ()))
    async with Outbox(url_of(engine)), Inbox(url_of(engine), "shop"):
        pass
    for table in ("redrive_outbox", "redrive_inbox"):
        with pytest.raises(sa.exc.DBAPIError, match=f"{table}_drop_guard depends on"):
            run(engine, f"DROP TABLE {table}")
        run(engine, f"DROP TABLE {table} CASCADE")


@only_postgres
async def test_an_upgrade_waits_for_no_writer_of_the_last_release_and_sends_its_events(engine, broker):
    run(engine, *format_1.statements(engine.name))
    with engine.connect() as old_process:
        old_process.exec_driver_sql(format_1.INSERT_EVENT)
        async with Outbox(url_of(engine)).relaying(broker):
            await eventually(lambda: broker.sent == ["a1"])
            assert sa.inspect(engine).get_view_names() == ["redrive_outbox_drop_guard"]
            old_process.exec_driver_sql(format_1.INSERT_EVENT)
            old_process.commit()
            await eventually(lambda: broker.sent == ["a1"] * 3)


async def test_a_dropped_table_is_made_again_with_a_warning(engine, broker, caplog):
    run(engine, *format_1.statements(engine.name), "DROP TABLE redrive_outbox")
    await assert_events_flow(engine, broker)
    assert "redrive_outbox was dropped" in caplog.text


async def test_autogenerate_creates_working_tables_from_our_sqlalchemy_tables(engine, tmp_path, broker):
    autogenerate_and_upgrade(engine, tmp_path, OUR_TABLES)
    assert {"redrive_tables", "redrive_outbox", "redrive_inbox"} < set(sa.inspect(engine).get_table_names())
    await assert_events_flow(engine, broker)
    outbox = Outbox(url_of(engine))
    with engine.begin() as connection:
        outbox.add_sync(connection, "orders", "after the table was emptied")
        assert connection.exec_driver_sql("SELECT id FROM redrive_outbox").scalar_one() == 2
    run(engine, "DROP TABLE redrive_outbox")  # No guard is in the way of the team's own downgrade.


async def test_tables_from_the_last_release_can_be_taken_into_a_teams_models(engine, tmp_path):
    run(engine, *format_1.statements(engine.name))
    autogenerate_and_upgrade(engine, tmp_path, OUR_TABLES)
    await assert_old_rows_are_there(engine)


async def test_the_ddl_creates_working_tables_that_match_the_sqlalchemy_tables(engine, broker):
    metadata = sa.MetaData()
    for box in (Outbox(url_of(engine)), Inbox(url_of(engine), "shop")):
        run(engine, *box.ddl())
        box.sqlalchemy_table(metadata)
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []
    await assert_events_flow(engine, broker)


async def test_firestore_has_no_ddl(firestore):
    with pytest.raises(ConfigError, match="Firestore needs no migration"):
        Outbox(client_for(firestore.project)).ddl()


@pytest.mark.parametrize("box", [Outbox, partial(Inbox, name="shop")])
async def test_a_table_of_the_teams_own_is_refused_and_left_alone(engine, box):
    run(engine, "CREATE TABLE events (id INTEGER, payload TEXT)")
    with pytest.raises(ConfigError, match="events exists, but is not redrive's"):
        async with box(url_of(engine), table="events"):
            pass
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM redrive_tables").all() == []
    run(engine, "DROP TABLE events")
