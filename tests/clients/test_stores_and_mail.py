"""The errors of database, cache and mail clients, against real PostgreSQL and SQLite and otherwise against stubs."""

import asyncio
import smtplib
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import asyncpg
import django
import psycopg
import pymongo
import pymysql
import pytest
import redis
import sqlalchemy
import valkey
from django.conf import settings
from django.db.utils import ConnectionHandler

from tests.clients import stubs
from tests.clients.judging import BUG, OUTAGE, TIMEOUT, error_of, kinds


def mysql(port, timeout=30):
    return pymysql.connect(host="127.0.0.1", port=port, user="dummy", read_timeout=timeout, ssl_disabled=True)


def with_pymysql(port, timeout=30):
    mysql(port, timeout).query("SELECT 1")


def with_sqlalchemy(port, timeout=30):
    sqlalchemy.create_engine("mysql+pymysql://", creator=lambda: mysql(port, timeout)).connect()


def with_pymongo(port, timeout=30, selection=30):
    options = {"socketTimeoutMS": timeout * 1000, "serverSelectionTimeoutMS": selection * 1000}
    with pymongo.MongoClient("127.0.0.1", port, directConnection=True, retryWrites=False, **options) as client:
        client.shop.orders.insert_one({})


def with_valkey(port, timeout=30):
    valkey.Valkey("127.0.0.1", port, socket_timeout=timeout).get("key")


def with_redis(port):
    redis.Redis("127.0.0.1", port, retry=None, protocol=2).get("key")


def with_smtp(port, timeout=30, login=False):
    with closing(smtplib.SMTP("127.0.0.1", port, "localhost", timeout)) as client:
        if login:
            client.login("dummy", "dummy")
        client.sendmail("from@example.com", "to@example.com", "text")


@pytest.mark.parametrize("call", [with_pymysql, with_sqlalchemy, with_valkey, with_smtp])
def test_a_server_that_is_down_or_silent(call, serve, closed_port, silent_port):
    assert kinds(error_of(call, closed_port)) == OUTAGE
    assert kinds(error_of(call, serve(stubs.hang_up))) == OUTAGE
    assert kinds(error_of(call, silent_port, 0.1)) == TIMEOUT


@pytest.mark.parametrize("call", [with_pymysql, with_sqlalchemy])
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ((None,), OUTAGE),
        ((1040, "08004"), OUTAGE),
        ((1205,), OUTAGE),
        ((1290, "HY000", "running with the --read-only option"), OUTAGE),
        ((3024,), TIMEOUT),
        ((1290, "HY000", "running with the --secure-file-priv option"), BUG),
        ((1054, "42S22"), BUG),
        ((1153, "08S01"), BUG),
    ],
)
def test_mysql_codes(call, answer, expected, serve):
    error = error_of(call, serve(stubs.mysql(*answer)))
    assert str(answer[0] or "Lost connection") in str(error)
    assert kinds(error) == expected


def test_a_mysql_connection_stays_unavailable_once_it_is_lost(serve):
    connection = mysql(serve(stubs.mysql(None)))
    assert [kinds(error_of(connection.query, "SELECT 1")) for _ in range(2)] == [OUTAGE, OUTAGE]


def test_mongodb_down_or_silent(closed_port, silent_port):
    assert kinds(error_of(with_pymongo, closed_port, selection=0.1)) == OUTAGE
    assert kinds(error_of(with_pymongo, silent_port, selection=0.1)) == OUTAGE


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"ok": 0, "code": 10107}, OUTAGE),
        ({"ok": 0, "code": 6}, OUTAGE),
        ({"ok": 0, "code": 462, "errorLabels": ["SystemOverloadedError"]}, OUTAGE),
        ({"ok": 1, "writeConcernError": {"code": 91, "errmsg": "no"}}, OUTAGE),
        ({"ok": 0, "code": 50}, TIMEOUT),
        ({"ok": 1, "writeErrors": [{"index": 0, "code": 11000, "errmsg": "no"}]}, BUG),
    ],
)
def test_mongodb_codes(reply, expected, serve):
    assert kinds(error_of(with_pymongo, serve(stubs.mongodb({"errmsg": "no", **reply})))) == expected


@pytest.mark.parametrize("call", [with_redis, with_valkey])
def test_redis_and_valkey_replies(call, serve):
    for word in ("LOADING", "READONLY", "OOM", "BUSY", "MASTERDOWN", "MISCONF", "NOREPLICAS"):
        assert kinds(error_of(call, serve(stubs.resp(f"{word} no")))) == OUTAGE, word
    for word in ("WRONGTYPE", "BUSYGROUP"):
        assert kinds(error_of(call, serve(stubs.resp(f"{word} no")))) == BUG, word


@pytest.mark.parametrize("command", ["", "MAIL", "RCPT", "DATA"])
@pytest.mark.parametrize(("code", "expected"), [(421, OUTAGE), (451, OUTAGE), (550, BUG)])
def test_smtp_replies(command, code, expected, serve):
    assert kinds(error_of(with_smtp, serve(stubs.smtp(command, f"{code} no")))) == expected


def test_a_refused_smtp_login(serve):
    assert kinds(error_of(with_smtp, serve(stubs.smtp("AUTH", "535 no")), login=True)) == OUTAGE


def django_connection(**database):
    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None)
        django.setup()
    return closing(ConnectionHandler({"default": database})["default"])


def test_sqlite_alone_and_under_django(tmp_path):
    path = tmp_path / "orders.db"
    with (
        closing(sqlite3.connect(path)) as holder,
        closing(sqlite3.connect(path, timeout=0)) as plain,
        django_connection(ENGINE="django.db.backends.sqlite3", NAME=path, OPTIONS={"timeout": 0}) as wrapped,
    ):
        cursors = [plain.cursor(), wrapped.cursor()]
        assert [kinds(error_of(cursor.execute, "select * from missing")) for cursor in cursors] == [BUG, BUG]
        holder.execute("begin exclusive")
        assert [kinds(error_of(cursor.execute, "create table t (n)")) for cursor in cursors] == [OUTAGE, OUTAGE]


def test_postgresql_under_django(postgres_url, closed_port):
    server = urlsplit(postgres_url)
    database = {"ENGINE": "django.db.backends.postgresql", "HOST": server.hostname, "NAME": server.path[1:]}
    database |= {"USER": server.username, "PASSWORD": server.password or ""}
    with django_connection(PORT=closed_port, **database) as connection:
        assert kinds(error_of(connection.cursor)) == OUTAGE
    with django_connection(PORT=server.port, **database) as connection:

        def run(statement):
            connection.cursor().execute(statement)

        assert kinds(error_of(run, "select 1/0")) == BUG
        assert kinds(error_of(run, "set statement_timeout = 20; select pg_sleep(9)")) == TIMEOUT
        assert kinds(error_of(run, "select pg_terminate_backend(pg_backend_pid())")) == OUTAGE
        assert kinds(error_of(run, "select 1")) == OUTAGE


async def error_from(call):
    with pytest.raises(Exception) as caught:
        await call
    return caught.value


async def test_a_refused_asyncpg_login(postgres_url):
    assert kinds(await error_from(asyncpg.connect(postgres_url, user="no_such_role", password="dummy"))) == OUTAGE


async def test_a_pooled_asyncpg_connection_that_the_server_ended(postgres_url):
    async with asyncpg.create_pool(postgres_url, min_size=1, max_size=1) as pool, pool.acquire() as connection:
        ended = asyncio.Event()
        connection.add_termination_listener(lambda _: ended.set())
        await error_from(connection.execute("select pg_terminate_backend(pg_backend_pid())"))
        await ended.wait()
        error = error_of(connection.execute, "select 1")
    assert "released back to the pool" in str(error)
    assert kinds(error) == OUTAGE


async def test_asyncpg_between_the_servers_last_error_and_the_end_of_the_connection(postgres_url):
    connection = await asyncpg.connect(postgres_url)
    # The loop stays blocked until the server is gone. It then reads the error in one turn, and the end in the next.
    with psycopg.connect(postgres_url) as other:
        assert other.execute("select pg_terminate_backend(%s, 30000)", [connection.get_server_pid()]).fetchone()[0]
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    error = await error_from(connection.execute("select 1"))
    connection.terminate()
    assert isinstance(error, asyncpg.InternalClientError)
    assert kinds(error) == OUTAGE


async def test_misusing_asyncpg_is_no_outage(postgres_url):
    connection = await asyncpg.connect(postgres_url)
    try:
        assert kinds(await error_from(connection.fetch("select $1::int", "closed"))) == BUG
        _, overlap = await asyncio.gather(*(connection.execute("select 1") for _ in range(2)), return_exceptions=True)
        assert isinstance(overlap, asyncpg.InterfaceError)
        assert kinds(overlap) == BUG
    finally:
        await connection.close()
