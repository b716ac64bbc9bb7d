"""`redrive run advertisements`, as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from redrive import ConfigError, ServiceOptions
from redrive_services.advertisements.settings import read_settings
from tests.docs.test_examples import ROOT, blocks
from tests.outbox.fixtures import eventually

TIMEOUT = "hystrix.command.User.getById.execution.isolation.thread.timeoutInMilliseconds"


async def test_the_walk_through(tmp_path):
    def play(script):
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout

    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, users = (str(free.getsockname()[1]) for free in (one, other))
    start, ask = blocks(ROOT / "docs" / "services" / "advertisements.md", "sh")
    start = start.replace("uv run ", f"{Path(sys.executable).parent}/").replace("8081", users)
    environment = os.environ | {"PORT": port}
    with subprocess.Popen(["bash", "-ec", start], cwd=tmp_path, env=environment, start_new_session=True) as process:
        try:
            await eventually(lambda: play(f"curl -sf 127.0.0.1:{users} > /dev/null && curl -sf 127.0.0.1:{port}"), 150)
            answers = play(ask.replace("8080", port).replace("curl", r"curl -w '\n'"))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    created, listed = map(json.loads, answers.splitlines())
    assert (created["title"], listed) == ("Bicycle", {"value": [created]})


def test_the_time_out_follows_the_file_with_no_restart_and_ads_survive_a_kill(run, users):
    def edit(value, logged):
        before = log.read_text().count(logged)
        Path("config.properties").write_text(f"{TIMEOUT}={value}\n")
        deadline = time.monotonic() + 60
        while log.read_text().count(logged) == before:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        return client.post("/api/v1/ads", json={"title": str(value)}).status_code

    users.delay = 0.2
    process, client, log = run("--store", "sqlite:///ads.db")
    assert edit(20, "Applied") == 403
    assert edit(60000, "Applied") == 201
    assert edit("20ms", f"{TIMEOUT}: expected a whole number") == 201
    process.kill()
    process.wait()

    Path("config.properties").unlink()
    process, client, log = run("--store", "sqlite:///ads.db")
    assert [ad["title"] for ad in client.get("/api/v1/ads").json()["value"]] == ["60000", "20ms"]
    process.terminate()
    assert process.wait(60) == 0


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_store_that_cannot_be_opened_stops_it_with_the_cause(run, request, kind):
    store, cause = "sqlite:///no/folder.db", "Check the path"
    if kind == "postgresql":
        store, cause = request.getfixturevalue("postgres_url") + "_missing", "does not exist"
    process, _, log = run("--store", store)
    assert process.wait(60) != 0
    assert cause in log.read_text()
    assert "Traceback" not in log.read_text()


def test_a_variable_with_a_similar_name_is_someone_elses():
    environment = {"USER_ROUTE": "http://127.0.0.1:8081", "port": "5432"}
    assert read_settings(environment, ServiceOptions(store="sqlite:///ads.db")).http == ("127.0.0.1", 8080)


def test_a_trust_store_that_would_be_ignored_stops_the_start():
    environment = {"USER_ROUTE": "https://127.0.0.1:8081", "JAVA_OPTS": "-Djavax.net.ssl.trustStore=ca.jks"}
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        read_settings(environment, ServiceOptions(store="sqlite:///ads.db"))
