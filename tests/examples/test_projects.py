"""The example projects run on real servers, as their READMEs say."""

import asyncio
import hmac
import json
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web

from redrive.deadletters import DeadLetters
from tests.docs.test_examples import ROOT, blocks
from tests.kafka.rig import until

EXAMPLES = ROOT / "examples"


def copy_project(name, tmp_path, *quoted_names):
    """Gives the copy a free port, and names of its own on the shared broker."""
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("*.db*", "__pycache__"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, unique = str(free.getsockname()[1]), uuid.uuid4().hex[:12]
    for path in filter(Path.is_file, folder.rglob("*")):
        text = re.sub(r"\b800[01]\b", port, path.read_text())
        for name in quoted_names:
            text = text.replace(name, f"{name}{unique}")
        path.write_text(text)
    return folder


def run_readme(folder, more="", **variables):
    script = blocks(folder / "README.md", "sh")[0].replace("uv run ", "") + more
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **variables}
    with (log := folder / "output").open("w") as output:
        settings = {"cwd": folder, "env": environment, "stdout": output, "stderr": output, "start_new_session": True}
        with subprocess.Popen(["bash", "-ec", script], **settings) as shell:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(150)
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, log.read_text()
    return log.read_text()


def test_the_store_invoices_orders_through_kafka(tmp_path, postgres_database, kafka_url):
    folder = copy_project("fastapi_store", tmp_path, 'App("store', '"store.orders', '"store.rewards')
    database = postgres_database.replace("postgresql:", "postgresql+psycopg:")
    more = "alembic check\nredrive asyncapi store.worker:app\n"
    output = run_readme(folder, more, DATABASE_URL=database, REDRIVE_BROKER=kafka_url)
    for said in ('{"points":2}', '{"pence":900,"state":"void"}', '{"pence":250,"state":"settled"}'):
        assert said in output
    assert "No new upgrade operations detected" in output
    assert '"name": "order.cancelled"' in output


def test_the_fastapi_guide_quotes_the_store_exactly():
    source = "".join(path.read_text() for path in (EXAMPLES / "fastapi_store").rglob("*.py"))
    excerpts = blocks(ROOT / "docs/how-to/fastapi.md", "py")
    assert excerpts
    assert [excerpt for excerpt in excerpts if excerpt not in source] == []


def test_the_webhooks_readme_on_rabbitmq(tmp_path, rabbitmq_url):
    folder = copy_project("webhooks", tmp_path, 'App("sender', "webhooks.outgoing")
    received = re.findall(r'received /(\w+) {"type":"order.(\w+)"', run_readme(folder, REDRIVE_BROKER=rabbitmq_url))
    assert received == [("globex", "placed"), ("globex", "paid"), ("acme", "placed"), ("acme", "paid")]


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
async def test_a_tenant_that_is_down_delays_no_other(trouble, tmp_path, kafka_url, monkeypatch):
    folder = copy_project("webhooks", tmp_path, 'App("sender', "webhooks.outgoing")
    received, acme_is_back, acme_was_tried = defaultdict(list), asyncio.Event(), asyncio.Event()

    async def endpoint(request):
        tenant, body = request.match_info["tenant"], await request.read()
        signed = f"{request.headers['Webhook-Id']}.".encode() + body
        assert request.headers["Webhook-Signature"] == hmac.new(tenant.encode(), signed, "sha256").hexdigest()
        if tenant == "acme" and not acme_is_back.is_set():
            acme_was_tried.set()
            if trouble == "fails":
                return web.Response(status=503)
            await acme_is_back.wait()
        event = json.loads(body)
        if event["step"] not in (steps := received[tenant, event["order"]]):
            steps.append(event["step"])
        return web.Response(status=204)

    stub = web.Application()
    stub.router.add_post("/{tenant}", endpoint)
    await (runner := web.AppRunner(stub)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    others = [f"tenant{number}" for number in range(20)]
    base = f"http://127.0.0.1:{runner.addresses[0][1]}"
    tenants = {name: {"url": f"{base}/{name}", "secret": name} for name in ("acme", *others)}
    (folder / "tenants.json").write_text(json.dumps(tenants))
    monkeypatch.chdir(folder)
    app = runpy.run_path("webhooks.py")["app"]
    topic = app.consumers[0].subscription.name

    async def send(orders):
        for step in (1, 2):
            values = [{"tenant": tenant, "event": {"order": order, "step": step}} for tenant, order in orders]
            await asyncio.gather(
                *(app.publish(topic, it, key=f"{it['tenant']}/{it['event']['order']}") for it in values)
            )

    # Acme has more keys than the consumer has slots.
    theirs, acmes = [(tenant, 0) for tenant in others], [("acme", order) for order in range(300)]
    try:
        async with app.running(kafka_url) as runtime:
            await send(acmes)
            await acme_was_tried.wait()
            await send(theirs)
            await until(lambda: all(received.get(order) == [1, 2] for order in theirs))
            assert len(received) == len(theirs)
            acme_is_back.set()
            await runtime.until_idle()
            assert [batch async for batch in DeadLetters(runtime.broker, app.consumers).browse()] == []
    finally:
        acme_is_back.set()
        await runner.cleanup()
    assert received == {order: [1, 2] for order in (*theirs, *acmes)}
