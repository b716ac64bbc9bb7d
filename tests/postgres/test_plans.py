import pytest

from tests.sql.support import numbers, publish, until

ROWS_READ = """SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'redrive_broker'::regnamespace AND relname ~ '^(pending|messages)'"""
CONNECTIONS = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"


@pytest.mark.parametrize("analyzed", ["never", "while empty", "with the backlog"])
async def test_other_keys_do_not_read_a_blocked_backlog_whatever_the_statistics_say(database, analyzed):
    broker, member, backlog = await database.open(), await database.join(), 20_000
    if analyzed == "while empty":
        database.script("VACUUM ANALYZE")
    await publish(broker, range(backlog), key=b"blocked")
    await until(lambda: database.count("redrive_pending WHERE is_deferred") > backlog - 100 if member.received else 0)
    if analyzed == "with the backlog":
        database.script("ANALYZE")
    await database.close()
    # A connection reports what it has read when it ends.
    await until(lambda: not database.script(CONNECTIONS))
    before = database.script(ROWS_READ)[0][0]

    # A new member passes the backlog once. Each round then defers and refills another key.
    broker, member = await database.open(), await database.join()
    for _ in range(30):
        await publish(broker, range(20), key=b"free")
        finished = []
        while len(finished) < 20:
            await until(lambda: any(found.key == b"free" for found in member.received))
            free, member.received = [found for found in member.received if found.key == b"free"], []
            member.feed.settle(free)
            finished += free
        assert numbers(finished) == list(range(20))
    await database.close()
    await until(lambda: not database.script(CONNECTIONS))
    assert database.script(ROWS_READ)[0][0] - before < 5 * backlog
