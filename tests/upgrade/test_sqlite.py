"""A file that the release 16a1294 wrote opens whole. write_sqlite_file.py says what is in it."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from redrive import App, Message
from redrive.brokers.shared import audit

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
