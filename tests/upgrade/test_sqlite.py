"""A file that the release 16a1294 wrote opens whole. write_sqlite_file.py says what is in it."""

import asyncio
import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from redrive import App, BadMessage, Message
from redrive.brokers.shared import audit
from redrive.deadletters import DeadLetters, Filter

HERE = Path(__file__).parent


@pytest.fixture
def url(tmp_path):
    (tmp_path / "broker.db").write_bytes(gzip.decompress((HERE / "sqlite-format-1.db.gz").read_bytes()))
    # The file is older than any retention, and what is unsettled or dead must stay all the same.
    return f"sqlite:///{tmp_path}/broker.db?retention=0"


def dlq(url, verb, *arguments):
    command = [sys.executable, "-m", "redrive", "dlq", verb, "write_sqlite_file:app", "--broker", url, *arguments]
    return subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_dead_letters_are_listed_as_they_were(url):
    before = json.loads((HERE / "sqlite-format-1.json").read_text())
    now = [json.loads(line) for line in dlq(url, "list", "--json").splitlines()]
    assert [{name: letter[name] for name in before[0]} for letter in now] == before


async def test_waiting_messages_run_with_their_tries_and_the_audit_trail_goes_on(url):
    dlq(url, "replay", "4-1", "--yes")
    app, handled = App("billing"), []

    @app.consumer("orders")
    async def handle(number: int, message: Message):
        handled.append((number, message.attempt, message.id))

    async with app.running(url) as runtime:
        await runtime.until_idle()
        log = runtime.broker.letter_box(app.consumers[0].subscription).read_log()
        actions = [entry async for batch in log for entry in audit.decode(batch) if isinstance(entry, audit.Action)]

    attempts = {1: 1, 4: 1, 5: 2, 6: 3, 7: 1}
    expected = [(number, attempt, f"orders:0:{number + 1}") for number, attempt in attempts.items()]
    assert sorted(handled) == [*expected, (8, 1, "orders:0:10")]
    assert [number for number, _, _ in handled if number in (6, 7)] == [6, 7]
    assert [(action.verb, action.ids) for action in actions] == [
        ("discard", ["4-3"]),
        ("replay", ["4-4"]),
        ("replay", ["4-1"]),
    ]


def rows_in(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables}


async def test_the_file_gains_one_table_and_no_row_changes_however_many_open_it_at_once(url, tmp_path):
    before = rows_in(tmp_path / "broker.db")

    async def open_it():
        async with App("tool").running(url.partition("?")[0]):
            pass

    await asyncio.gather(*(open_it() for _ in range(4)))
    ((version, *settings),) = before["redrive_broker"]
    assert version == 1
    assert rows_in(tmp_path / "broker.db") == before | {"redrive_broker": [(2, *settings)], "redrive_parked": []}


async def test_a_process_that_opened_the_file_before_its_migration_cannot_join_a_group_after_it(url, tmp_path):
    join = "INSERT INTO redrive_members (queue, presence, ordering, lease) VALUES (1, 'old', 'key', 10)"
    with closing(sqlite3.connect(tmp_path / "broker.db", isolation_level=None)) as old:
        old.execute(join)
        async with App("tool").running(url):
            pass
        with pytest.raises(sqlite3.IntegrityError, match="upgrade this process"):
            old.execute(join)


async def test_old_letters_hold_no_key_and_new_ones_do(url):
    app, handled = App("billing"), []

    @app.consumer("orders")
    async def handle(number: int):
        if number == 101:
            raise BadMessage("no")
        handled.append(number)

    async with app.running(url) as runtime:
        await runtime.until_idle()
        handled.clear()
        old = [letter async for batch in runtime.broker.dead_letters(app.consumers[0].subscription) for letter in batch]
        key = next(letter.key for letter in old if letter.key)
        for number in (100, 101, 102):
            await app.publish("orders", number, key=key)
        await runtime.until_idle()
        assert handled == [100]
        await DeadLetters(runtime.broker, app.consumers).discard(Filter(), by="ann")
        await runtime.until_idle()
    assert handled == [100, 102]
