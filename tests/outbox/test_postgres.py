"""The outbox in real PostgreSQL set-ups: a restricted role, a pooler, and a relay that freezes."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import asyncpg
import pytest

from redrive import ConfigError, TooLarge
from redrive.outbox import Inbox, Outbox
from redrive.postgres import PostgresDatabase
from tests.outbox import format_1
from tests.outbox.fixtures import eventually

RELAY = """
import asyncio, sys
from redrive.outbox import Outbox

class Broker:
    async def publish(self, *_, **__):
        pass

async def main():
    async with Outbox(sys.argv[1], lease=1).relaying(Broker()):
        await asyncio.sleep(180)

asyncio.run(main())
"""


@pytest.fixture
async def pool(postgres_database):
    async with asyncpg.create_pool(postgres_database, min_size=1) as pool:
        yield pool


async def add(pool, outbox, body):
    async with pool.acquire() as connection, connection.transaction():
        await outbox.add(connection, "orders", body, key=body[0])


async def use_everything(url, broker):
    """Adds, marks, relays with two relays, sets aside and discards."""

    async def write(key):
        for number in range(10):
            async with pool.acquire() as connection, connection.transaction():
                assert await inbox.first_time(connection, f"{key}{number}")
                await outbox.add(connection, "orders", f"{key}{number}", key=key)

    reason = "It's too big: \\'; SELECT 1; -- :term $1 é"
    broker.refuse = {"x0": TooLarge(reason)}
    async with (
        PostgresDatabase(url).pool() as pool,
        Outbox(url, lease=120).relaying(broker) as outbox,
        Outbox(url, lease=120).relaying(broker),
        Inbox(url, "shop") as inbox,
    ):
        await asyncio.gather(*map(write, "xyz"))
        (event,) = await eventually(lambda: outbox.events("set_aside"))
        assert event.error == f"TooLarge: {reason}"
        assert await outbox.discard(event.id)
        await eventually(lambda: {"x9", "y9", "z9"} <= set(broker.sent))
    sent = sorted((body for body in broker.sent if body != "a1"), key=lambda body: body[0])
    assert sent == [f"{key}{number}" for key in "xyz" for number in range(10)][1:]


async def test_the_applications_own_url_works(postgres_database, broker):
    url = postgres_database.replace("://", "+asyncpg://")
    await use_everything(f"{url}?connect_timeout=3&keepalives=1&ssl=prefer", broker)


async def test_it_works_through_pgbouncer(pgbouncer_database, broker, caplog):
    await use_everything(pgbouncer_database, broker)
    assert "held up" not in caplog.text


@pytest.mark.parametrize("made_by", ["the last release", "ddl"])
async def test_a_role_with_only_data_rights_is_enough(postgres_database, pool, data_role, broker, made_by):
    ddl = Outbox(postgres_database).ddl() + Inbox(postgres_database, "shop").ddl()
    await pool.execute(";".join(ddl if made_by == "ddl" else format_1.statements("postgresql")))
    await use_everything(await data_role(), broker)


async def test_a_role_that_cannot_create_a_missing_table_is_told_the_way_out(data_role, broker):
    with pytest.raises(ConfigError, match=r"permission denied.*ddl\(\).*grant"):
        async with Outbox(await data_role()).relaying(broker):
            pass


@pytest.mark.parametrize("route", ["postgres_database", "pgbouncer_database"])
async def test_a_relay_that_freezes_inside_its_transaction_is_replaced(request, route, pool, broker):
    def deleting():
        sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
        return pool.fetchval(f"{sessions} AND wait_event_type = 'Lock' AND query LIKE '%DELETE FROM%'")

    url = request.getfixturevalue(route)
    async with Outbox(url, lease=1) as outbox:
        await add(pool, outbox, "a1")
        async with pool.acquire() as blocker:
            # This lock stops the relay in the middle of settling, when it has the lease's row locked.
            await blocker.execute("BEGIN; SELECT FROM redrive_outbox FOR UPDATE")
            with subprocess.Popen([sys.executable, "-c", RELAY, url]) as frozen:
                try:
                    await eventually(deleting)
                    frozen.send_signal(signal.SIGSTOP)
                    os.waitpid(frozen.pid, os.WUNTRACED)
                    await blocker.execute("COMMIT")
                    # Nothing but its lease is in the way: the row is free, and the lease ends within its length.
                    await pool.execute("SELECT FROM redrive_tables FOR UPDATE", timeout=20)
                    assert await pool.fetchval("SELECT lease_ends - extract(epoch FROM now()) FROM redrive_tables") <= 1
                    await add(pool, outbox, "a2")
                    async with outbox.relaying(broker):
                        await eventually(lambda: broker.sent == ["a2"])
                finally:
                    frozen.kill()


async def test_a_relay_that_wakes_after_its_lease_sends_nothing_that_it_read_before(postgres_database, pool, broker):
    async def freeze_then_lose_the_lease(now, limit):
        await pool.execute("UPDATE redrive_tables SET leader = 'another', lease_ends = 1e11")
        time.sleep(1.1)
        frozen.set()
        return []

    frozen = asyncio.Event()
    async with Outbox(postgres_database, lease=1) as outbox:
        await add(pool, outbox, "a1")
        # This is a round's last read, so the relay has no chance to renew its lease before it sends.
        outbox._store.due = freeze_then_lose_the_lease
        async with outbox.relaying(broker):
            await frozen.wait()
    assert broker.tries == []
