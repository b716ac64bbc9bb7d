import asyncio
import csv
import io
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from redrive import App, DeadLetter, Policy, Rule
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.deadletters import Filter
from redrive.errors import BrokerUnreachable
from tests.cli.conftest import call, shell  # noqa: F401
from tests.deadletters.conftest import on

SHOP = """
    app = App("GROUP")

    @app.consumer("TOPIC")
    async def bill(order: dict, message: Message):
        print(order["n"], message.replayed, message.attempt)
"""


def fail(bodies, error="order 1 has no price"):
    app = App("billing")

    @app.consumer("orders", policy=Policy(Rule(Exception, DeadLetter())), brake=None)
    async def bill(order: dict):
        raise ValueError(error)

    async def run():
        async with app.running() as runtime:
            await asyncio.gather(*(app.publish("orders", body, headers={"h\x1b": b"\x1b[2J"}) for body in bodies))
            await runtime.until_idle()

    asyncio.run(run())


@pytest.fixture
def dlq(shell, call):  # noqa: F811
    shell.write("shop.py", SHOP.replace("GROUP", "billing").replace("TOPIC", "orders"))
    return lambda command, *arguments: call("dlq", command, "shop:app", *arguments)


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_find_the_cause_mend_replay_and_start_the_app(dlq, shell):  # noqa: F811
    fail([*({"n": n} for n in range(12)), b"{n: 99}"])
    failed, invalid = records(dlq("causes", "--json"))
    assert (failed["count"], failed["wording"], invalid["kind"]) == (12, "order # has no price", "invalid")
    assert f"Cause {failed['id']}  12 letters" in dlq("list").stdout
    assert "raise ValueError(error)" in dlq("show", failed["example"]).stdout

    Path("body.json").write_bytes(b'\xef\xbb\xbf{"n": 99}\r\n')
    assert dlq("replay", invalid["example"], "--body", "body.json", "--yes", "--by", "ann").returncode == 0
    assert dlq("replay", "--all", "--dry-run").stdout.startswith("Would replay 12 ")
    assert dlq("replay", "--cause", failed["id"], "--since", "1h", "--yes").stdout == "Replayed 12 dead letters.\n"

    handled = shell.run("run", "shop:app", "--until-idle").stdout.splitlines()
    assert sorted(handled) == sorted(f"{n} True 1" for n in [*range(12), 99])
    assert dlq("list").stdout == "billing has no dead letters.\n"
    assert "{n: 99}" in dlq("show", invalid["example"]).stdout
    edited, replayed = dlq("audit").stdout.splitlines()
    assert "ann  edited" in edited
    assert "replayed 12 letters" in replayed
    assert records(dlq("audit", "--json"))[0]["original_body"] == "{n: 99}"


def test_nothing_is_changed_without_a_clear_choice_and_a_yes(dlq, monkeypatch):
    fail([{"n": 1}, {"n": 2}])
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    for arguments, words in [
        (["--yes"], "Say which"),
        (["--all"], "no terminal"),
        (["--all", "1-1", "--yes"], "either"),
        (["--search", "", "--yes"], "is empty"),
        (["--since", "today", "--yes"], "such as"),
        (["nope", "--yes"], "'nope'"),
    ]:
        for verb in ("replay", "discard"):
            result = dlq(verb, *arguments)
            assert (result.returncode > 0, words in result.stderr) == (True, True)

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            fail([{"n": 3}])
            return super().readline()

    monkeypatch.setattr(sys, "stdin", Terminal("\nY\n"))
    assert dlq("discard", "--all").returncode == 1
    assert dlq("discard", "--all").stdout == "Discarded 3 dead letters.\n"
    # The one that came while the question was open.
    assert len(records(dlq("list", "--json"))) == 1


def test_with_no_consumer_a_large_replay_says_what_to_do(dlq):
    fail([{"n": n} for n in range(101)])
    result = dlq("replay", "--all", "--yes", "--wait", "0.1")
    assert result.returncode == 4
    assert "No consumer is running. Start it (`redrive run shop:app`)" in result.stderr
    assert len(records(dlq("list", "--json"))) == 91


def test_awkward_letters_are_shown_and_exported_as_text(dlq):
    bodies = [b"\xff\x1b[2J" + b"x" * 10**6, b"[" * 5000 + b"]" * 5000, b'{"a": "\xc2\x9b"}', b"=1+1", None]
    fail(bodies, error="[bold]\x1b]0;title\x07\u202e")
    exported = records(dlq("export"))
    assert len(exported) == len(bodies)
    for record in exported:
        text = dlq("show", record["id"]).stdout
        assert text.replace("\n", "").isprintable()
        assert "h\\x1b: \\x1b[2J" in text
        assert len(text) < 40_000
    sheet = dlq("export", "--format", "csv", "--search", "=1+1").stdout
    assert [row["body"] for row in csv.DictReader(io.StringIO(sheet))] == ["'=1+1"]


@on("sqlite", "postgres", "kafka", "rabbitmq")
async def test_a_replay_that_is_killed_midway_is_finished_by_one_that_overlaps_it(broker, shop, shell):  # noqa: F811
    shell.write("shop.py", SHOP.replace("GROUP", broker.group).replace("TOPIC", broker.topic))
    await shop.fail(300)
    command = ("dlq", "replay", "shop:app", "--all", "--yes", "--broker", broker.url, "--trial", "0")
    first = shell.start(*command, "--rate", "50")
    async with asyncio.timeout(60):
        while not [entry async for entry in shop.letters.audit()]:
            await asyncio.sleep(0.1)
    second = asyncio.create_task(shop.letters.replay(Filter(), by="me", trial=0))
    await asyncio.sleep(0.3)
    first.kill()
    assert 0 < (await second).done < 300

    times = Counter(await shop.drain())
    assert sorted(times) == list(range(300))
    assert times.total() <= 300 + 5
    assert await shop.listed() == []


def test_show_decodes_a_body_with_the_consumers_codec(dlq, shell, call):  # noqa: F811
    fail([b"\x02a\xf4\x03", b"\x02b\x02"])
    schema = {"type": "record", "name": "O", "fields": [{"name": "id", "type": "string"}, {"name": "n", "type": "int"}]}
    source = SHOP.replace("GROUP", "billing").replace('"TOPIC"', f'"orders", codec=Avro({schema})')
    shell.write("avro_shop.py", f"\n    from redrive.codecs import Avro{source}")
    shown = "".join(call("dlq", "show", "avro_shop:app", it["id"]).stdout for it in records(dlq("list", "--json")))
    # The second is also valid UTF-8.
    assert '"n": 250' in shown
    assert '"id": "b"' in shown


def test_show_leaves_text_with_an_invisible_joiner_as_it_is(dlq):
    fail(['{"a\u200db": 1.50}'.encode()])
    assert ": 1.50" in dlq("show", records(dlq("list", "--json"))[0]["id"]).stdout


def test_a_replay_goes_on_when_the_parked_keys_cannot_be_read_and_a_release_does_not(dlq, monkeypatch):
    async def refuse(*_):
        raise BrokerUnreachable("The lot's owner does not answer.")

    fail([{"n": 1}])
    monkeypatch.setattr(DeadLetterBox, "parking", refuse)
    assert dlq("release", "--all", "--yes").returncode != 0
    result = dlq("replay", "--all", "--yes")
    assert result.returncode == 0 and "Replayed 1 dead letter" in result.stdout and "is unknown" in result.stderr
