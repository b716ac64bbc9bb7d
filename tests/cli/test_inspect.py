"""`topology` and `dlq list`."""

import asyncio
import json
import os
from base64 import b64decode
from pathlib import Path

import pytest

from redrive import App

FAILING = """
    app = App("billing")

    @app.consumer("TOPIC", policy=Policy(Rule(ValueError, Retry(1, 0), DeadLetter())))
    async def bill(order: dict):
        if "error" in order:
            raise ValueError(order["error"])
"""


@pytest.fixture
def shop(shell, topic):
    shell.write("shop.py", FAILING.replace("TOPIC", topic))


def test_from_topology_to_dead_letters(shell, call, shop, any_broker, topic):
    assert f"{topic}.billing.error" in call("topology", "shop:app", "print").stdout
    has_no_tables = any_broker in ("sqlite", "postgres")
    assert call("topology", "shop:app", "check").returncode == (2 if has_no_tables else 1)
    assert call("topology", "shop:app", "apply").returncode == 0
    assert call("topology", "shop:app", "check").returncode == 0
    assert call("dlq", "list", "shop:app").stdout == "billing has no dead letters.\n"

    Path("in.jsonl").write_text('{"id": 1}\n{"id": "é", "error": "no"}\n', encoding="utf-8")
    assert call("publish", topic, "in.jsonl", "--key", "id").returncode == 0
    assert shell.run("publish", topic, input=b"[3]\n").returncode == 0
    assert shell.run("run", "shop:app", "--until-idle").returncode == 0

    listing = call("dlq", "list", "shop:app", "--json").stdout
    records = sorted(map(json.loads, listing.splitlines()), key=lambda record: record["kind"])
    assert [[record[name] for name in ("kind", "key", "body", "attempts", "error_type")] for record in records] == [
        ["error", "é", '{"id": "é", "error": "no"}', 2, "ValueError"],
        ["invalid", None, "[3]", 1, "BadMessage"],
    ]
    assert records[0]["error_message"] == "no"
    assert len({record["id"] for record in records}) == 2
    assert sorted(call("dlq", "list", "shop:app", "--json").stdout.splitlines()) == sorted(listing.splitlines())


def test_awkward_letters_stay_text_and_a_closed_pipe_is_quiet(shell, call, shop, topic):
    async def publish():
        app = App("publisher")
        async with app.running():
            await app.publish(topic, b"\xff\x1b[2J" + b"x" * 100_000, key=b"\xfe")
            await app.publish(topic, {"error": "[bold]\x1b[2J\x9b\nforged"})

    asyncio.run(publish())
    assert shell.run("run", "shop:app", "--until-idle").returncode == 0

    text = call("dlq", "list", "shop:app").stdout
    assert "ValueError: [bold]\\x1b[2J\\x9b\\nforged" in text
    assert all(line.isprintable() and len(line) <= 200 for line in text.split("\n"))
    assert "\n2 dead letters: 1 failed, 1 invalid.\n" in text
    records = map(json.loads, call("dlq", "list", "shop:app", "--json").stdout.splitlines())
    (binary,) = [record for record in records if record["kind"] == "invalid"]
    assert b64decode(binary["body_base64"]) == b"\xff\x1b[2J" + b"x" * 100_000
    assert (binary["body"], b64decode(binary["key_base64"])) == (None, b"\xfe")

    reader, writer = os.pipe()
    os.close(reader)
    for command in (("dlq", "list", "shop:app"), ("explain", "shop:app")):
        assert (shell.start(*command, stdout=writer).wait(60), shell.log()) == (141, "")
    os.close(writer)


def test_definitions_need_rabbitmq_but_no_connection(call, shop, topic, refused_port):
    result = call("topology", "shop:app", "print", "--definitions", "--broker", f"amqp://127.0.0.1:{refused_port}")
    assert f"{topic}.billing" in [queue["name"] for queue in json.loads(result.stdout)["queues"]]
    assert call("topology", "shop:app", "print", "--definitions").returncode == 2


def test_an_unreachable_broker_is_named_tried_again_and_given_up(call, shop, refused_port):
    result = call("dlq", "list", "shop:app", "--broker", f"amqp://me:hunter2@127.0.0.1:{refused_port}")
    assert result.returncode == 3
    assert f"127.0.0.1:{refused_port}" in result.stderr.splitlines()[-1]
    assert "Gave up after" in result.stderr
    assert "hunter2" not in result.stderr
