"""The `rewind` command."""

import io
import json
import re
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from redrive.brokers.sql import seeking
from redrive.cli.commands import rewind as command
from redrive.errors import BrokerUnreachable

APP = """
app = App("shop")

@app.consumer("orders")
async def bill(number: int):
    if number < 0:
        raise BadMessage("it is negative")
    with open("billed", "a") as file:
        print(number, file=file)

@app.consumer("refunds")
async def refund(number: int): ...
"""


class Keyboard(io.StringIO):
    def isatty(self):
        return True


def sql(statement, *arguments):
    with closing(sqlite3.connect("broker.db")) as connection, connection:
        return connection.execute(statement, arguments).fetchall()


def counts(call, *arguments):
    done = call("rewind", "shop:app", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return {it["consumer"]: (it["repeated"], it["skipped"]) for it in map(json.loads, done.stdout.splitlines())}


def drain(shell):
    Path("billed").write_text("")
    assert shell.run("run", "shop:app", "--until-idle").returncode == 0
    return sorted(map(int, Path("billed").read_text().split()))


@pytest.fixture
def shop(shell, call):
    """Orders 1 to 4 were published 4, 3, 2 and 1 hours ago, and so was one refund 4 hours ago. All are settled."""
    shell.write("shop.py", APP)
    assert call("topology", "shop:app", "apply").returncode == 0
    for topic, lines in (("orders", "1\n2\n3\n4\n"), ("refunds", "1\n")):
        Path("lines").write_text(lines)
        assert call("publish", topic, "lines").returncode == 0
    sql("UPDATE redrive_messages SET published_at = published_at - 3600 * (5 - id % (1 << 40))")
    sql("DELETE FROM redrive_pending")
    sql("UPDATE redrive_queues SET backlog = 0")


def test_it_counts_asks_moves_and_is_in_the_audit_trail(shop, shell, call, monkeypatch):
    dry = call("rewind", "shop:app", "--to", "150m", "--dry-run")
    assert re.search(r"orders\.shop +2 +0\nrefunds\.shop +0 +0\n\nNothing was changed", dry.stdout)
    assert "Pass --yes" in call("rewind", "shop:app", "--to", "150m").stderr
    monkeypatch.setattr("sys.stdin", Keyboard("n\ny\n"))
    assert call("rewind", "shop:app", "--to", "150m").returncode == 1
    assert sql("SELECT * FROM redrive_pending") == []

    done = call("rewind", "shop:app", "--to", "150m", "--by", "ann")
    assert (done.returncode, done.stderr) == (0, "Run 2 messages again? [y/N] ")
    assert drain(shell) == [3, 4]
    trail = call("dlq", "audit", "shop:app").stdout
    assert re.fullmatch(r"\S+  ann  rewound orders\.shop: to \S+Z, 2 to run again, 0 skipped\n", trail)


def test_times(shop, call, monkeypatch):
    then = datetime.now(UTC) - timedelta(minutes=90)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        spellings = ("1.5h", then.replace(tzinfo=None), then.astimezone(timezone(timedelta(hours=-5))))
        found = [counts(call, "--to", str(spelling), "--dry-run")["orders.shop"] for spelling in spellings]
    time.tzset()
    assert found == [(1, 0)] * 3
    assert counts(call, "--to", "999999999d", "--dry-run") == {"orders.shop": (4, 0), "refunds.shop": (1, 0)}
    for text, said in (("9999-12-31", "in the future"), ("yesterday", "takes an age"), ("", "takes an age")):
        refused = call("rewind", "shop:app", "--to", text, "--yes")
        assert (refused.returncode, said in refused.stderr) == (2, True)


def test_one_consumer_goes_back_and_forward_again(shop, call):
    assert counts(call, "--to", "1d", "--consumer", "refunds", "-y") == {"refunds.shop": (1, 0)}
    assert counts(call, "--to", "now", "-y") == {"orders.shop": (0, 0), "refunds.shop": (0, 1)}
    assert sql("SELECT sum(backlog), (SELECT count(*) FROM redrive_pending) FROM redrive_queues") == [(0, 0)]
    assert "Choose from orders.shop" in call("rewind", "shop:app", "--to", "1d", "--consumer", "x", "-y").stderr


@pytest.mark.parametrize(("pruned", "billed"), [(1, [2, 3, 4]), (3, [4])])
def test_it_goes_back_only_as_far_as_history_is_unbroken(shop, shell, call, pruned, billed):
    sql("DELETE FROM redrive_messages WHERE id % (1 << 40) = ?", pruned)
    assert "oldest message" not in call("rewind", "shop:app", "--to", "30m", "--consumer=orders", "-y").stderr
    assert "oldest message" in call("rewind", "shop:app", "--to", "1d", "--consumer=orders", "-y").stderr
    assert drain(shell) == billed


def test_crash_marks_and_tries_are_forgotten(shop, call):
    counts(call, "--to", "90m", "-y")
    sql("UPDATE redrive_pending SET unclean = 2, holder = 99, tries = '[3, [3], 0, 2]'")
    counts(call, "--to", "150m", "-y")
    assert sql("SELECT unclean, holder, tries FROM redrive_pending") == [(0, None, None)] * 2


def test_a_failure_halfway_says_what_moved_and_how_to_finish(shop, call, monkeypatch):
    answers = [seeking._apply]

    async def fail_the_second(*arguments):
        if not answers:
            raise BrokerUnreachable("The disk is gone.")
        await answers.pop()(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(seeking, "_apply", fail_the_second)
        failed = call("rewind", "shop:app", "--to", "1d", "-y")
    assert (failed.returncode, "Moved so far: orders.shop." in failed.stderr) == (3, True)
    assert "did not finish rewinding refunds.shop" in call("dlq", "audit", "shop:app").stdout
    to = re.search(r"--to (\S+Z)", failed.stderr)[1]
    assert counts(call, "--to", to, "-y") == {"orders.shop": (0, 0), "refunds.shop": (1, 0)}


def test_it_refuses_while_the_app_runs_and_not_once_that_is_killed(shop, shell, call, monkeypatch):
    process = shell.start("run", "shop:app")
    shell.wait_for(lambda: len(sql("SELECT 1 FROM redrive_members WHERE slots")) == 2)
    assert counts(call, "--to", "1d", "--dry-run")["orders.shop"] == (4, 0)
    with monkeypatch.context() as patch:
        patch.setattr(command, "_TIME_TO_LEAVE", 0)
        refused = call("rewind", "shop:app", "--to", "1d", "-y")
    assert (refused.returncode, "Stop every process" in refused.stderr) == (1, True)
    process.kill()
    process.wait()
    assert counts(call, "--to", "1d", "-y")["orders.shop"] == (4, 0)


def test_it_refuses_to_do_more_than_was_agreed(shop, call, monkeypatch):
    def settle_one_and_agree(question):
        sql("DELETE FROM redrive_pending")
        return True

    counts(call, "--to", "90m", "-y")
    monkeypatch.setattr("sys.stdin", Keyboard())
    monkeypatch.setattr(command, "agrees", settle_one_and_agree)
    assert "has moved since it was counted" in call("rewind", "shop:app", "--to", "150m").stderr
    assert sql("SELECT * FROM redrive_pending") == []


def test_it_warns_of_dead_letters_whose_messages_run_again(shop, shell, call):
    Path("lines").write_text("-1\n")
    call("publish", "orders", "lines")
    drain(shell)
    assert "keeps 1 dead letter" in call("rewind", "shop:app", "--to", "30m", "--dry-run").stderr


def test_going_back_skips_an_older_unhandled_message_only_if_allowed(shop, shell, call):
    counts(call, "--to", "1d", "-y")
    sql("DELETE FROM redrive_pending WHERE message % (1 << 40) > 1")
    sql("UPDATE redrive_queues SET backlog = 1")
    refused = call("rewind", "shop:app", "--to", "90m", "-y")
    assert (refused.returncode, "--allow-skip" in refused.stderr) == (1, True)
    # The refunds could have been moved, but one refusal stops them all.
    assert counts(call, "--to", "90m", "-y", "--allow-skip") == {"orders.shop": (1, 1), "refunds.shop": (0, 1)}
    assert drain(shell) == [4]


def test_a_rabbitmq_queue_is_refused(shell, call, rabbitmq_url):
    shell.write("shop.py", APP)
    refused = call("rewind", "shop:app", "--to", "1h", "-y", "--broker", rabbitmq_url)
    assert (refused.returncode, "a queue keeps no message" in refused.stderr) == (2, True)
