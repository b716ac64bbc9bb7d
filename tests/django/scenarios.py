"""What test_connections.py and test_outbox.py run inside a Django project."""

import asyncio
import gc
import re
import threading
import time
from contextlib import closing, suppress

import psycopg
import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction

from redrive import App, Batch, ConfigError, DeadLetter, Policy, Rule, Unavailable
from redrive.outbox import Inbox, Outbox, Outgoing
from redrive.policy.matchers import matches
from redrive.testing import Kit, block_on


def query(statement="SELECT pg_backend_pid()"):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0]


def drop(pid):
    with closing(psycopg.connect(**connection.get_connection_params())) as other:
        other.execute("SELECT pg_terminate_backend(%s, 30000)", [pid])


def two_messages(kind, *, dropping):
    """Returns the server process that each of two messages used, and the outcome of every try."""
    app, pids = App("shop"), []

    def plain(number: int):
        pids.append(query())

    async def awaiting(number: int):
        pids.append(await sync_to_async(query)())

    app.consumer("in", concurrency=1)({"plain": plain, "async": awaiting}[kind])
    with Kit(app, patience=60) as kit:
        for number in range(2):
            if dropping and pids:
                drop(pids[0])
            kit.publish("in", number)
            kit.run_until_idle()
        return pids, [tried.outcome for tried in kit.tries]


def connections_used(count):
    for kind in ("plain", "async"):
        assert len(set(two_messages(kind, dropping=False)[0])) == count, kind


def no_connection_outlives_a_kit():
    gc.disable()
    pids = two_messages("plain", dropping=False)[0] + two_messages("async", dropping=False)[0]
    while query(f"SELECT count(*) FROM pg_stat_activity WHERE pid = ANY(ARRAY{pids})"):
        time.sleep(0.01)


def tries_after_a_drop(*outcomes):
    for kind in ("plain", "async"):
        assert two_messages(kind, dropping=True)[1] == list(outcomes), kind


def a_batch_handler_gets_a_new_connection_after_a_drop():
    app, pids = App("shop"), []

    @app.consumer("in", batch=Batch(2), concurrency=1)
    def store(numbers: list[int]):
        pids.append(query())
        drop(pids[-1])

    with Kit(app, patience=60) as kit:
        for number in range(4):
            kit.publish("in", number, key="a")
        kit.run_until_idle()
        assert [tried.outcome for tried in kit.tries] == ["succeeded"] * 4
    assert len(set(pids)) == 2


def an_outage_sets_nothing_aside():
    app = App("shop")
    app.consumer("in")(lambda: query())
    with Kit(app, patience=60) as kit:
        for number in range(10):
            kit.publish("in", number)
        kit.run_until(lambda: len(kit.tries) >= 50)
        assert all(matches(Unavailable, tried.error) for tried in kit.tries if tried.error)
        assert kit.members[0].runtime.held()
        assert not kit.dead_letters()
    connection.close_pool()


def a_pool_of_one_serves_every_thread_and_hook():
    app, reported, together = App("shop"), [], threading.Barrier(4)

    @app.consumer("in", policy=Policy(Rule(KeyError, DeadLetter())))
    def handler(number: int):
        together.wait()
        raise KeyError(query())

    app.on_dead_letter(lambda error, message: reported.append(query()))
    with Kit(app, patience=60) as kit:
        for number in range(4):
            kit.publish("in", number)
        kit.run_until(lambda: len(reported) == 4, limit=600)
        assert [type(tried.error) for tried in kit.tries] == [KeyError] * 4
    connection.close_pool()


def busy_consumers_hold_sixteen_connections():
    topics = [f"t{number}" for number in range(40)]
    for source, busy in [(topics[:4], topics[:4]), (topics, topics), (re.compile(r"t\d+"), topics)]:
        assert len(connections_of(source, busy, 160 // len(busy))) == 16, source


def connections_of(source, topics, each):
    app, pids = App("shop"), set()

    # Most tries wait for a thread for longer than this time-out, which must not count against them.
    @app.consumer(source, timeout=15)
    def handler(number: int):
        pids.add(query())
        block_on(asyncio.sleep(10))

    with Kit(app, patience=60) as kit:
        for topic in topics:
            for number in range(each):
                kit.publish(topic, number)
        kit.run_until_idle()
        assert [tried.attempt for tried in kit.tries] == [1] * len(topics) * each
    return pids


def a_pattern_keeps_to_its_share_and_renews_its_connections():
    app, pids = App("shop"), []

    @app.consumer([re.compile(r"t\d"), "other"])
    def handler(number: int):
        pids.append(query())
        block_on(asyncio.sleep(10))

    with Kit(app, patience=60) as kit:
        for number in range(24):
            kit.publish(f"t{number % 3}", number)
        kit.run_until_idle()
        assert sum(tried.at < kit.tries[0].ended_at for tried in kit.tries) == 8
    assert len(set(pids)) == 24


def an_async_handler_keeps_its_cursor_while_others_end():
    app, read = App("shop"), []

    def declare():
        cursor = connection.chunked_cursor()
        cursor.execute("SELECT 7")
        return cursor

    @app.consumer("in")
    async def handler(wait: int):
        cursor = await sync_to_async(declare)()
        await asyncio.sleep(wait)
        read.extend(await sync_to_async(lambda: cursor.fetchone())())

    with Kit(app, patience=60) as kit:
        kit.publish("in", 1)
        kit.publish("in", 2)
        kit.run_until_idle()
        assert (read, len(kit.tries)) == ([7, 7], 2)


async def stored_bodies(outbox):
    async with outbox:
        return [event.body for event in await outbox.events()]


def the_outbox_and_inbox_share_the_transaction():
    # Django's test runner changes the name like this, after the project's modules have been imported.
    name, connection.settings_dict["NAME"] = connection.settings_dict["NAME"], "not_this_one"
    outbox, inbox = Outbox(connection), Inbox(connections["default"], "shop")
    connection.settings_dict["NAME"] = name
    with connection.cursor() as cursor:
        for statement in outbox.ddl() + inbox.ddl():
            cursor.execute(statement)

    with pytest.raises(RuntimeError, match=r"with transaction.atomic\(\)"):
        outbox.add_sync(connection, "orders", "outside")
    with pytest.raises(RuntimeError, match=r"with transaction.atomic\(\)"):
        inbox.first_time_sync(connection, "m")
    with pytest.raises(TypeError, match="sync_to_async"):
        asyncio.run(outbox.add(connection, "orders", "awaited"))
    with suppress(KeyError), transaction.atomic():
        outbox.add_sync(connection, "orders", "undone", key="k")
        assert inbox.first_time_sync(connection, "m")
        raise KeyError
    with transaction.atomic():
        outbox.add_sync(connection, "orders", "100%s")
        outbox.add_all_sync(connection, [Outgoing("orders", "it's", "k"), Outgoing("orders", ":lanes")])
        assert inbox.first_time_sync(connection, "m")
    with transaction.atomic():
        assert inbox.first_times_sync(connection, ["m", "n", "n"]) == [False, True, False]
    assert asyncio.run(stored_bodies(outbox)) == [b"100%s", b"it's", b":lanes"]


def the_database_is_refused(advice):
    with pytest.raises(ConfigError, match=advice):
        asyncio.run(stored_bodies(Outbox(connection)))
