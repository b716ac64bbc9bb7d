"""The outbox and the inbox on psycopg's connections."""

from contextlib import nullcontext

import psycopg
import pytest

from redrive.outbox import Inbox, Outbox

pytestmark = pytest.mark.parametrize("pipelined", [False, True], ids=["plain", "pipeline"])


async def test_blocking(postgres_database, pipelined):
    async with Outbox(postgres_database) as outbox, Inbox(postgres_database, "shop") as inbox:
        connection = psycopg.connect(
            postgres_database, cursor_factory=psycopg.RawCursor, row_factory=psycopg.rows.dict_row
        )
        with connection, connection.pipeline() if pipelined else nullcontext():
            outbox.add_sync(connection, "orders", "undone", key="k")
            assert inbox.first_time_sync(connection, "m")
            connection.rollback()
            connection.autocommit = True
            connection.execute("SELECT 1")
            with pytest.raises(RuntimeError, match=r"`with connection.transaction"):
                outbox.add_sync(connection, "orders", "outside")
            with pytest.raises(TypeError, match="_sync twin"):
                await outbox.add(connection, "orders", "wrong twin")
            with connection.transaction():
                outbox.add_sync(connection, "orders", "kept")
                assert inbox.first_time_sync(connection, "m")
                assert inbox.first_times_sync(connection, ["m", "n", "n"]) == [False, True, False]
        assert [event.body for event in await outbox.events()] == [b"kept"]


async def test_async(postgres_database, pipelined):
    async with Outbox(postgres_database) as outbox, Inbox(postgres_database, "shop") as inbox:
        connection = await psycopg.AsyncConnection.connect(postgres_database)
        async with connection, connection.pipeline() if pipelined else nullcontext():
            await outbox.add(connection, "orders", "undone", key="k")
            assert await inbox.first_time(connection, "m")
            await connection.rollback()
            await connection.set_autocommit(True)
            with pytest.raises(RuntimeError, match=r"`async with connection.transaction"):
                await outbox.add(connection, "orders", "outside")
            with pytest.raises(TypeError, match="Await the method"):
                outbox.add_sync(connection, "orders", "wrong twin")
            async with connection.transaction():
                await outbox.add(connection, "orders", "kept")
                assert await inbox.first_time(connection, "m")
                assert await inbox.first_times(connection, ["m", "n", "n"]) == [False, True, False]
        assert [event.body for event in await outbox.events()] == [b"kept"]
