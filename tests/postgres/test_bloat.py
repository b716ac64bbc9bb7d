import asyncio
import time

import pytest

from redrive import App

RATE, MINUTES = 2000, 8
SIZE = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relnamespace = 'redrive_broker'::regnamespace AND relkind = 'r'"""


@pytest.mark.soak
@pytest.mark.timeout(MINUTES * 60 + 120)
async def test_the_tables_stop_growing_under_steady_load(server, private_database):
    """The server has its default settings, so autovacuum comes round once a minute."""
    app, handled, sizes = App("billing", postgres={"retention": 10}), 0, []

    @app.consumer("orders")
    async def handle(body: bytes):
        nonlocal handled
        handled += 1

    async with app.running(server.url) as runtime:
        began = time.monotonic()
        for tenth in range(1, MINUTES * 600 + 1):
            await asyncio.gather(*(app.publish("orders", b"x" * 200, key=str(key)) for key in range(RATE // 10)))
            await asyncio.sleep(began + tenth / 10 - time.monotonic())
            if tenth % 10 == 0:
                sizes.append(private_database.script(SIZE)[0][0])
        await runtime.until_idle()
    # A vacuum shortens the files, so the size at any one moment depends on when the last one ran.
    peaks = [max(sizes[start : start + 60]) for start in range(0, len(sizes), 60)]
    print(f"\n{handled:,} messages; the most MB in each minute: {[round(peak / 1e6) for peak in peaks]}")
    assert handled == RATE * MINUTES * 60
    # Steady growth would double it.
    assert max(peaks[MINUTES // 2 :]) < 1.25 * max(peaks[: MINUTES // 2])
