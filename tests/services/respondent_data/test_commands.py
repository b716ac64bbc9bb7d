"""The manual's walk-through as it is written, and the commands on RabbitMQ."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from redrive.cli import execute
from tests.outbox.fixtures import eventually
from tests.services.respondent_data.rig import THEN, Process, channel_of, clear_rabbitmq, environment

PAGE = Path(__file__).parents[3] / "docs" / "services" / "respondent-data.md"


async def follow(heading, folder, broker=""):
    """Runs the two shell blocks under a heading of the page: the service, and then the commands."""
    section = PAGE.read_text().partition(f"## {heading}\n")[2]
    blocks = re.findall(r"^```sh\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)[:2]
    process = Process(broker, "", folder / "log")
    start, play = (it.replace("uv run redrive", f"{sys.executable} -m redrive") for it in blocks)
    process.start(["bash", "-c", f"cd {shlex.quote(str(folder))} && exec env {start}"])
    try:
        await process.answers("/health/ready")
        script = play.replace(":8071", f":{process.port}")
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=process.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert '"caseStatus":"OK"' in done.stdout and '"type":"RESPONDENT_AUTHENTICATED"' in done.stdout
    finally:
        process.kill()


async def test_the_walk_through(tmp_path):
    await follow("Try it", tmp_path)
    assert "stand-in product catalogue" in (tmp_path / "log").read_text()


@pytest.mark.xdist_group("respondent-data")
async def test_the_originals_manual_test(rabbitmq_url, tmp_path):
    clear_rabbitmq(rabbitmq_url)
    try:
        await follow("Run the original's manual test", tmp_path, rabbitmq_url)
    finally:
        clear_rabbitmq(rabbitmq_url)


def test_a_store_that_cannot_be_opened_ends_the_run_as_any_bad_setting_does(tmp_path):
    process = Process(f"sqlite:///{tmp_path}/broker.db", f"sqlite:///{tmp_path}/no/store.db", tmp_path / "log")
    process.start()
    assert process.wait() == 2 and "Error: Cannot open the store" in process.log.read_text()


@pytest.mark.xdist_group("respondent-data")
async def test_unroutable_events_wait_in_the_outbox_until_a_queue_is_bound(rabbitmq_url, tmp_path, capsys):
    async def run(*words):
        def command():
            try:
                return execute(["respondent-data", *words])
            except SystemExit as exit:
                return exit.code

        return await asyncio.to_thread(command) or [json.loads(it) for it in capsys.readouterr().out.splitlines()]

    async def deferred():
        return [event for event in await run("outbox", "list", *store) if event["state"] == "deferred"]

    clear_rabbitmq(rabbitmq_url)
    broker, store = ("--broker", rabbitmq_url), ("--store", f"sqlite:///{tmp_path}/store.db")
    process = Process(broker[1], store[1], tmp_path / "log")
    process.start()
    try:
        await process.answers("/health/ready")
        (case,) = await run("send-case", "--uprn", "42", *broker)
        (uac,) = await run("send-uac", "--case-id", case["id"], "--inactive", *broker)
        assert await run("wait", "case", case["id"], "--where", "address.uprn=42", *store) == [case]
        assert await run("wait", "uac", uac["uacHash"], *store) == [uac]
        unmet = ("--where", "active=true", "--timeout", "0")
        assert "stored, but does not match" in await run("wait", "uac", uac["uacHash"], *unmet, *store)

        for _ in range(2):
            await process.answers(f"/uacs/{uac['uacHash']}")
        (first,) = await eventually(deferred)
        assert first["error"].startswith("Unroutable")
        assert "No set-aside or deferred event" in await run("outbox", "retry", "999", *store)
        assert await run("outbox", "discard", first["id"], *store) == []
        (sent,) = await run("events", "show", "--wait", "60", *broker)
        assert sent["payload"] == first["body"]["payload"] and sent["event"] != first["body"]["event"]
        assert await run("events", "flush", *broker) == [{"flushed": 0}]

        # The original's own set-up has no queue for orders.
        with channel_of(rabbitmq_url) as connection:
            channel = connection.channel()
            channel.queue_delete("respondent-data-observer")
            channel.queue_declare("platform", durable=True)
            channel.queue_bind("platform", "events", "event.response.authentication")
            order = {"caseId": case["id"], "fulfilmentCodes": ["CODE_SMS_H_E"] * 2, "telNo": "447700900123"}
            url = f"{process.url}/cases/{case['id']}/fulfilments/sms"
            httpx.post(url, json=order | {"dateTime": THEN}, trust_env=False, timeout=60).raise_for_status()
            await process.answers(f"/uacs/{uac['uacHash']}")

            def next_type():
                return (body := channel.basic_get("platform", auto_ack=True)[2]) and json.loads(body)["event"]["type"]

            assert await eventually(next_type) == "RESPONDENT_AUTHENTICATED"
            channel.queue_bind("platform", "events", "event.fulfilment.request")
            assert [await eventually(next_type) for _ in range(2)] == ["FULFILMENT_REQUESTED"] * 2
    finally:
        process.kill()
        clear_rabbitmq(rabbitmq_url)


def test_explain_shows_both_schedules_with_no_settings():
    # In this process it would also list the guards that other tests have left.
    command = [sys.executable, "-m", "redrive", "explain", "respondent-data", "--json"]
    records = [json.loads(line) for line in subprocess.check_output(command, env=environment()).splitlines()]
    assert {record["retries"][-1]["last_try"] for record in records if record.get("guard") == "store"} == {30}
    assert {record["retries"][-1]["last_try"] for record in records if record.get("rule") == "Rule 1"} == {3}
