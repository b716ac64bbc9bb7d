from collections import defaultdict

import pytest

from redrive import App, DeadLetter, Policy, RetryLater, Rule
from redrive.brokers.port import Log
from tests.sql.support import letters, numbers, publish, until


@pytest.fixture
async def pooled(pgbouncer_database, database):
    database.url = pgbouncer_database
    yield database
    await database.close()


async def test_two_apps_share_keys_retry_and_dead_letter_through_a_pooler(pooled):
    handled, workers = defaultdict(list), set()

    def build(worker):
        app = App("billing")

        @app.consumer("orders", policy=Policy(Rule(ValueError, RetryLater(1, 0.1), DeadLetter())))
        async def handle(number: int):
            if number < 0:
                raise ValueError
            workers.add(worker)
            handled[number % 50].append(number)

        return app

    async with build(1).running(pooled.url) as first, build(2).running(pooled.url):
        await until(lambda: len(pooled.sql("SELECT 1 FROM redrive_members WHERE slots != 0")) == 2)
        broker = await pooled.open()
        await publish(broker, range(-1, 1000), key=lambda number: b"%d" % (number % 50) if number >= 0 else None)
        await first.until_idle()
        assert [(letter.body, letter.failure.tries.failed) for letter in await letters(broker)] == [(b"-1", 2)]
    assert workers == {1, 2}
    assert handled == {key: list(range(key, 1000, 50)) for key in range(50)}


async def test_a_killed_process_is_replaced_after_its_lease(pooled, tmp_path):
    await publish(await pooled.open(), range(10))
    process = await pooled.spawn(tmp_path / "journal", "hold", "2")
    await until(lambda: pooled.sql("SELECT 1 FROM redrive_pending WHERE holder > 0"))
    process.kill()
    assert numbers(await (await pooled.join()).finish(10)) == list(range(10))


async def test_a_lease_outlasts_its_term_and_has_one_holder(pooled):
    log = Log("orders.billing", "audit", "orders")
    first, second = [(await pooled.open(lease=2)).transport.store for _ in range(2)]
    lease = await first.lease(log)
    ((first_end,),) = pooled.sql("SELECT max(expires_at) FROM redrive_presences WHERE leased_log IS NOT NULL")
    await until(lambda: pooled.sql("SELECT clock_timestamp()")[0][0] > first_end)
    assert (lease.held, await second.lease(log)) == (True, None)
