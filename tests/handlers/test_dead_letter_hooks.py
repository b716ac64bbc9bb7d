"""`on_dead_letter`, and what Sentry hears."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest

from redrive import App, ConfigError


def failing_app(**settings):
    app = App("shop")

    @app.consumer("orders", **settings)
    async def handle(number: int):
        if number < 0:
            raise ValueError(number)

    return app


def test_each_hook_hears_once_of_each_stored_letter_whatever_the_others_raise(redrive_kit, caplog):
    app, heard, threads = failing_app(), [], set()

    @app.on_dead_letter
    async def broken(error, message):
        raise SystemExit("https://ann:secret@pager/")

    @app.on_dead_letter
    def report(error, message):
        threads.add(threading.current_thread())
        heard.append((type(error).__name__, message.body, message.attempt))

    kit = redrive_kit(app)
    kit.refuse_publishes("orders.shop.error", times=3)
    for body in (-1, "text", 1):
        kit.publish("orders", body)
    kit.run_until_idle()
    assert heard == [("BadMessage", b"text", 1), ("ValueError", b"-1", 4)]
    assert threading.current_thread() not in threads
    assert len(kit.dead_letters()) == caplog.text.count("hook broken failed") == 2
    assert "secret" not in caplog.text


def test_a_slow_hook_does_not_stall_the_consumer_or_fill_its_memory(redrive_kit, caplog):
    app, heard = failing_app(max_messages=10), []

    @app.on_dead_letter
    async def slow(error, message):
        await asyncio.sleep(200)
        heard.append(message.body)

    kit = redrive_kit(app)
    for _ in range(25):
        kit.publish("orders", "text")
    kit.run_until_idle()
    assert (len(kit.dead_letters()), heard) == (25, [])
    kit.run_for(3600)
    assert len(heard) == 10
    assert "hook slow missed 15 of the dead letters" in caplog.text


@pytest.mark.parametrize(("seconds", "expected"), [(2, [b"text"]), (60, [])])
def test_a_shutdown_waits_a_little_for_hooks(redrive_kit, caplog, seconds, expected):
    app, heard = failing_app(), []

    @app.on_dead_letter
    async def slow(error, message):
        await asyncio.sleep(seconds)
        heard.append(message.body)

    kit = redrive_kit(app)
    kit.publish("orders", "text")
    kit.run_until_idle()
    kit.stop()
    assert heard == expected
    assert ("missed 1 of" in caplog.text) is not bool(expected)


def test_a_hook_with_the_wrong_parameters_is_refused():
    with pytest.raises(ConfigError, match="two arguments"):
        App("shop").on_dead_letter(lambda error: None)


# Sentry patches `logging` and `threading` for good, so it gets a process of its own.
WITH_SENTRY = """
import asyncio, json, logging, os, sys
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from redrive import App, DeadLetter, Policy, Retry, Rule
from redrive.cli.logs import configure_logs

class Printing(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            print(json.dumps(event))

configure_logs("info", "json")
integrations = [LoggingIntegration(event_level=logging.ERROR)] if sys.argv[2] == "logs-as-events" else []
sentry_sdk.init("http://key@127.0.0.1:9/1", transport=Printing, integrations=integrations)
app, shared = App("shop"), ValueError(f"https://ann:{os.environ['PASSWORD']}@bank/")

@app.consumer("orders", policy=Policy(Rule(ValueError, Retry(2, 0), DeadLetter())))
def charge(order: dict):
    raise shared

async def main():
    async with app.running(sys.argv[1]) as runtime:
        for number, body in enumerate([{"card": os.environ["CARD"]}] * 2 + [[os.environ["CARD"]]]):
            await app.publish("orders", body, key=f"{os.environ['CARD']}{number}")
        await runtime.until_idle()

asyncio.run(main())
"""


@pytest.mark.parametrize("setup", ["default", "logs-as-events"])
def test_sentry_gets_one_event_for_each_dead_letter_and_no_secret(tmp_path, monkeypatch, setup):
    monkeypatch.setenv("PASSWORD", "hunter-two")
    monkeypatch.setenv("CARD", "four-ones")
    (script := tmp_path / "shop.py").write_text(WITH_SENTRY)
    command = [sys.executable, script, f"sqlite:///{tmp_path}/shop.db", setup]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    exceptions = sorted((event["exception"]["values"][-1] for event in events), key=lambda found: found["type"])
    assert [found["type"] for found in exceptions] == ["BadMessage", "ValueError", "ValueError"]
    assert exceptions[1]["stacktrace"]["frames"][-1]["function"] == "charge"
    assert {event["tags"]["redrive.consumer"] for event in events} == {"orders.shop"}
    assert done.stderr.count("was dead-lettered") == 2
    for secret in ("hunter-two", "four-ones"):
        assert secret not in done.stdout + done.stderr
