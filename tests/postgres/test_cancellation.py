"""A statement that is cancelled stays cancelled. Otherwise a task that loops would keep its process from exiting."""

import asyncio

from redrive.brokers.sql.postgres.server import Server


async def test_closing_the_pool_does_not_hide_a_cancellation(postgres_url):
    server = Server(postgres_url, "the server")
    # The cancellation comes at each of the first steps of connecting and asking.
    for turns in range(1, 9):
        for is_connected in (False, True):
            await server.open()
            if is_connected:
                await server.fetch("SELECT 1")
            task = asyncio.create_task(server.fetch("SELECT pg_sleep(1)"))
            for _ in range(turns):
                await asyncio.sleep(0)
            was_running = task.cancel()
            server.close()
            await asyncio.wait([task])
            assert task.cancelled() is was_running
