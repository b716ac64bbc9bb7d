"""What the commands say of parked keys, and `dlq release`."""

import asyncio
import io
import re

import pytest

from redrive import App, DeadLetter, Policy, Rule
from redrive.deadletters import DeadLetters, Filter
from tests.cli.conftest import any_broker, call, shell, topic  # noqa: F401
from tests.deadletters.test_commands import records

SHOP = """
    app = App("billing")

    @app.consumer("TOPIC", policy=Policy(Rule(KeyError, Retry(5, Backoff(3600))), Rule(Exception, DeadLetter())))
    async def bill(body: bytes, message: Message):
        if b"slow" in body:
            raise KeyError("no account")
        if b"bad" in body and not message.replayed:
            raise ValueError("no price")
        print(body.decode(), flush=True)
"""


class Shop:
    """A body is its key and a word, as in `a:bad`. One with no colon has no key."""

    def __init__(self, shell, call, topic):  # noqa: F811
        self.shell, self.call, self.topic = shell, call, topic
        shell.write("shop.py", SHOP.replace("TOPIC", topic))

    def dlq(self, command, *arguments):
        return self.call("dlq", command, "shop:app", *arguments)

    def letters(self):
        return {letter["body"]: letter for letter in records(self.dlq("list", "--json"))}

    def run(self, *options):
        """Returns the bodies that were handled."""
        result = self.shell.run("run", "shop:app", "--until-idle", *options)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    def fill(self, bodies, remove=(), **settings):
        """Consumes the bodies, and then deletes the letters in `remove` as another tool would, freeing no key."""
        app = App("billing")

        @app.consumer(self.topic, policy=Policy(Rule(Exception, DeadLetter())), **settings)
        async def bill(body: bytes):
            if b"bad" in body:
                raise ValueError("no price")

        async def run():
            async with app.running() as runtime:
                for body in bodies.split():
                    await app.publish(self.topic, body.encode(), key=body.rpartition(":")[0] or None)
                await runtime.until_idle()
                await remove_letters(runtime, app, [body.encode() for body in remove])

        asyncio.run(run())


async def remove_letters(runtime, app, bodies):
    box = runtime.broker.letter_box(app.consumers[0].subscription)
    async for batch in box.scan(changing=True):
        if letters := [raw for raw in batch if box.read(raw).body in bodies]:
            await box.remove(letters)


@pytest.fixture
def shop(shell, call, topic):  # noqa: F811
    return Shop(shell, call, topic)


def answer(monkeypatch, text):
    terminal = io.StringIO(text)
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)


def test_parked_messages_are_listed_and_a_release_lets_only_the_chosen_run(shop, any_broker):  # noqa: F811
    shop.fill("a:bad a:1 a:2 b:bad b:1 bad c:1")
    letters = shop.letters()
    assert {body: (it["parked"], it["overtaken"]) for body, it in letters.items()} == {
        "a:bad": (2, False),
        "b:bad": (1, False),
        "bad": (0, False),
    }
    assert "Parked behind it\n  a:1\n  a:2\n" in shop.dlq("show", letters["a:bad"]["id"]).stdout
    assert shop.dlq("release", "--key", "a", "--yes", "--by", "ann").stdout == "Released 1 key.\n"
    assert shop.run() == ["a:1", "a:2"]
    assert "has 1 message of 1 key parked behind dead letters" in shop.shell.log()
    assert {body for body, it in shop.letters().items() if it["overtaken"]} == {"a:bad"}
    assert f"ann  released {letters['a:bad']['id']}" in shop.dlq("audit").stdout


def test_every_screen_gives_counts_and_age(shop):
    shop.fill("a:bad a:1 a:2 b:bad b:1")
    assert re.search(r"has held its key for \d+ s, with 2 messages parked behind it", shop.dlq("list").stdout)
    for command in ("list", "causes"):
        assert len(re.findall(r"2 keys parked for up to \d+ s, with 3 messages", shop.dlq(command).stdout)) == 2
    (cause,) = records(shop.dlq("causes", "--json"))
    assert (cause["parked_keys"], cause["parked"]) == (2, 3)
    assert cause["parked_since"] == min(letter["parked_since"] for letter in records(shop.dlq("export")))


def test_a_release_asks_first_and_counts_only_letters_that_hold_a_key(shop, monkeypatch):
    shop.fill("a:bad a:1 a:2 bad")
    assert shop.dlq("release").returncode == 2
    assert "Pass --yes to release" in shop.dlq("release", "--all").stderr
    assert shop.dlq("release", "--all", "--dry-run").stdout == "Would release 1 key. Nothing was changed.\n"
    answer(monkeypatch, "n\n")
    refused = shop.dlq("release", "--all")
    assert "Release 1 key, and let 2 parked messages run? [y/N]" in refused.stderr
    assert (refused.returncode, shop.letters()["a:bad"]["parked"]) == (1, 2)
    answer(monkeypatch, "y\n")
    assert shop.dlq("release", "--all").stdout == "Released 1 key.\n"
    assert shop.dlq("release", "--all", "--yes").stdout == "There is no parked key to release.\n"


def test_a_replay_warns_of_overtaken_letters_and_of_no_others(shop):
    shop.fill("a:bad a:1", park_for=0)
    shop.fill("b:bad b:1 bad")
    assert "overtaken: its key has gone on" in shop.dlq("show", shop.letters()["a:bad"]["id"]).stdout
    assert "1 of these is overtaken" in shop.dlq("replay", "--all", "--dry-run").stderr
    assert "overtaken" not in shop.dlq("replay", "--key", "b", "--yes").stderr
    assert "will run after newer messages of its key" in shop.dlq("replay", "--key", "a", "--yes").stderr
    assert [body for body in shop.run() if body[0] == "b"] == ["b:bad", "b:1"]


def test_a_key_held_by_a_missing_letter_is_seen_and_can_be_freed_alone(shop):
    shop.fill("a:bad a:1 a:2 b:bad b:1", remove=["a:bad"])
    seen = "1 key is parked behind a letter that is not listed, with 2 messages waiting"
    for command in ("list", "causes"):
        for filters in ((), ("--key", "nobody")):
            assert f"{seen}:\n  key a  " in shop.dlq(command, *filters).stdout
        assert seen in shop.dlq(command, "--json").stderr
    assert shop.dlq("release", "--missing", "--key", "a", "--yes").returncode == 2
    assert shop.dlq("release", "--missing", "--dry-run").stdout.endswith("Would release 1 key. Nothing was changed.\n")
    assert records(shop.dlq("release", "--missing", "--yes", "--json"))[0]["count"] == 1
    assert shop.run() == ["a:1", "a:2"]
    assert "not listed" not in shop.dlq("list").stdout

    shop.fill("", remove=["b:bad"])
    assert shop.dlq("list").stdout.startswith("billing has no dead letters.\n\n1 key is parked behind a letter")


async def test_a_missing_letter_that_comes_back_before_the_release_keeps_its_key(tmp_path):
    app, may_fail = App("billing"), asyncio.Event()

    @app.consumer("orders", policy=Policy(Rule(Exception, DeadLetter())))
    async def bill(body: bytes):
        await may_fail.wait()
        raise ValueError("no price")

    async with app.running(f"sqlite:///{tmp_path}/broker.db") as runtime:
        letters = DeadLetters(runtime.broker, app.consumers)
        may_fail.set()
        await app.publish("orders", b"bad", key="a")
        await runtime.until_idle()
        may_fail.clear()
        await letters.replay(Filter(), by="ann")
        missing = await letters.missing(await letters.parked_keys())
        assert [letter.key for letter in missing] == [b"a"]
        may_fail.set()
        await runtime.until_idle()
        assert (await letters.release_missing(missing, by="ann")).done == 0
        assert [cause.parked_keys for cause in await letters.causes()] == [1]


def test_workers_say_once_what_is_parked(shop):
    shop.fill("a:bad a:1 a:2 b:bad b:1")
    shop.run("--workers", "2")
    assert shop.shell.log().count("has 3 messages of 2 keys parked behind dead letters") == 1


def test_giving_up_says_what_is_parked(shop):
    shop.fill("a:bad a:1 a:2")
    (shop.shell.folder / "slow.jsonl").write_text('{"id": "slow"}')
    shop.call("publish", shop.topic, "slow.jsonl", "--key", "id")
    for wait in ("1", "10", "60"):  # On a busy machine, the consumer may not have begun in time.
        result = shop.shell.run("run", "shop:app", "--until-idle", "--max-wait", wait)
        if "is held after" in result.stderr:
            break
    assert result.returncode == 4
    assert "has 2 messages of 1 key parked behind dead letters" in result.stderr
