import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from redrive import BrokerUnreachable, ConfigError, PublishError, TooLarge, Unroutable
from redrive.brokers.choose import build_broker
from redrive.brokers.records import Record
from redrive.brokers.sql.sqlite.schema import VERSION
from tests.sql.support import ORDERS, numbers, publish


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("sqlite://redrive.db", {}, "three slashes"),
        ("sqlite:///", {}, "three slashes"),
        ("sqlite:///:memory:", {}, "in a file"),
        ("sqlite:///a.db?leese=3", {}, "no option 'leese'.*lease"),
        ("sqlite:///a.db", {"synchronous": "OFF"}, "no option 'synchronous'"),
        ("sqlite:///a.db", {"retention": -1}, "retention"),
        ("sqlite:///a.db?retention=week", {}, "retention"),
        ("sqlite:///a.db", {"lease": float("nan")}, "lease"),
    ],
)
async def test_a_bad_url_or_option_is_named(file, url, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        build_broker(url, options, file.health)


async def test_three_slashes_name_a_relative_path(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file.url = "sqlite:///my%20queue.db"
    await file.open()
    assert (tmp_path / "my queue.db").exists()


async def test_a_missing_folder_is_named(file, tmp_path):
    file.url = f"sqlite:///{tmp_path}/absent/a.db"
    with pytest.raises(ConfigError, match=r"folder .*absent does not exist"):
        await file.open()


async def test_a_folder_is_not_a_file(file):
    file.path.mkdir()
    with pytest.raises(ConfigError, match="is a folder"):
        await file.open()


async def test_a_file_that_is_no_database_is_refused_untouched(file):
    file.path.write_text("id,pence\n" * 100)
    with pytest.raises(ConfigError, match="not a SQLite database"):
        await file.open()
    assert file.path.read_text() == "id,pence\n" * 100


async def test_a_read_only_file_is_refused(file):
    await (await file.open()).close()
    # Permissions do not bind root, but an unknown write version in the header makes SQLite open the file read-only.
    with file.path.open("r+b") as raw:
        raw.seek(18)
        raw.write(b"\x03")
    with pytest.raises(ConfigError, match="read-only"):
        await file.open()


async def test_a_newer_format_is_refused(file):
    await (await file.open()).close()
    file.sql(f"UPDATE redrive_broker SET version = {VERSION + 1}")
    with pytest.raises(ConfigError, match=rf"newer redrive \(format {VERSION + 1}"):
        await file.open()


async def test_another_programs_table_of_our_name_is_refused_untouched(file):
    file.sql("CREATE TABLE redrive_messages (text)")
    before = file.path.read_bytes()
    with pytest.raises(ConfigError, match=r"redrive_messages.*another program's"):
        await file.open()
    assert file.path.read_bytes() == before


async def test_a_utf16_database_is_refused(file):
    with closing(sqlite3.connect(file.path)) as connection:
        connection.executescript("PRAGMA encoding = 'UTF-16'; CREATE TABLE people (name)")
    with pytest.raises(ConfigError, match="UTF-16"):
        await file.open()


async def test_the_file_may_hold_a_users_own_tables(file):
    file.sql("CREATE TABLE messages AS SELECT 'mine'")
    file.sql("PRAGMA user_version = 41")
    await publish(await file.open(), [1])
    assert numbers(await (await file.join()).finish(1)) == [1]
    assert file.sql("SELECT * FROM messages") == [("mine",)]
    assert file.sql("PRAGMA user_version") == [(41,)]


async def test_commits_are_synchronous_through_a_write_ahead_log(file):
    database = (await file.open()).transport.database
    assert await database.query("PRAGMA synchronous") == [(2,)]
    assert file.sql("PRAGMA journal_mode") == [("wal",)]


async def test_many_may_create_the_file_and_the_queue_at_once(file):
    async def start(number):
        while True:
            try:
                broker = await file.open()
                await publish(broker, [number])
                return await broker.apply([ORDERS])
            except BrokerUnreachable:
                continue

    assert not any(findings.faults for findings in await asyncio.gather(*map(start, range(8))))
    member = await file.join()
    assert await member.feed.backlog() == 8
    assert sorted(numbers(await member.finish(8))) == list(range(8))


async def test_without_declare_nothing_is_created(file):
    with pytest.raises(ConfigError, match="does not exist"):
        await file.open(declare=False)
    assert not file.path.exists()

    owner, guest = await file.open(), await file.open(declare=False)
    assert "The topic 'orders' does not exist." in (await guest.check([ORDERS])).faults
    with pytest.raises(ConfigError, match="topology"):
        await file.join(declare=False)
    assert file.count("redrive_topics") == 0

    await owner.apply([ORDERS])
    assert not (await guest.check([ORDERS])).faults
    refused, accepted = guest.publish("other", Record(b"1")), guest.publish("orders", Record(b"2"))
    await accepted
    with pytest.raises(Unroutable, match="'other'"):
        await refused


async def test_a_destination_that_would_loop_is_refused(file):
    with pytest.raises(ConfigError, match="would loop"):
        (await file.open()).plan([replace(ORDERS, retry="later", error="orders.billing.retry")])


async def test_retention_is_kept_in_the_file_until_someone_sets_it(file):
    await file.open(retention=timedelta(days=30))
    await file.open()
    assert file.sql("SELECT retention FROM redrive_broker") == [(30 * 86400,)]


async def test_a_message_over_the_limit_is_refused(file):
    broker = await file.open(max_message_bytes=10)
    await broker.publish("orders", Record(b"12345", b"123", [("h", b"1")]))
    with pytest.raises(TooLarge, match="11 bytes"):
        await broker.publish("orders", Record(b"12345", b"123", [("h", b"12")]))


async def test_closing_waits_for_what_was_published(file):
    broker = await file.open()
    confirmation = broker.publish("orders", Record(b"1"))
    await broker.close()
    assert confirmation.result() is None
    assert file.count("redrive_messages") == 1
    with pytest.raises(PublishError, match="not open"):
        await broker.publish("orders", Record(b"2"))
