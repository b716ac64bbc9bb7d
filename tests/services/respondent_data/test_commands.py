"""The manual's walk-through as it is written, and the commands on RabbitMQ."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from redrive.cli import execute
from tests.outbox.fixtures import eventually
from tests.services.respondent_data.rig import Process, clear_rabbitmq, environment

PAGE = Path(__file__).parents[3] / "docs" / "services" / "respondent-data.md"


async def test_the_walk_through(tmp_path):
    start, play = re.findall(r"^```sh\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)[:2]
    broker, store = (re.search(f"--{name} sqlite:///(\\S+)", start)[1] for name in ("broker", "store"))
    process = Process(f"sqlite:///{tmp_path / broker}", f"sqlite:///{tmp_path / store}", tmp_path / "log")
    process.start()
    try:
        await process.answers("/health")
        script = play.replace("uv run redrive", f"{sys.executable} -m redrive").replace(":8071", f":{process.port}")
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment(), capture_output=True, text=True)
    finally:
        process.kill()
    assert done.returncode == 0, done.stderr
    assert '"caseStatus":"OK"' in done.stdout and '"type":"RESPONDENT_AUTHENTICATED"' in done.stdout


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
    finally:
        process.kill()
        clear_rabbitmq(rabbitmq_url)


def test_explain_shows_both_schedules_with_no_settings(capsys):
    assert execute(["explain", "respondent-data", "--json"]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert {record["retries"][-1]["last_try"] for record in records if record.get("guard") == "store"} == {30}
    assert {record["retries"][-1]["last_try"] for record in records if record.get("rule") == "Rule 1"} == {3}
