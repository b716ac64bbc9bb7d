"""The service and its tools, as processes."""

import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.outbox.fixtures import eventually

PAGE = Path(__file__).parents[3] / "docs" / "services" / "missions.md"


def shell(script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | variables | {"PATH": path}
    return subprocess.Popen(["bash", "-ec", script], env=environment, stderr=subprocess.PIPE, text=True)


async def test_the_walk_through():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1].replace("uv run ", "")
    script += "touch finished; exec redrive run missions --store sqlite:///missions.db"

    def mission():
        assert process.poll() is None, process.stderr.read()
        with suppress(httpx.TransportError):
            return Path("finished").exists() and client.get("/api/missions/responders/boat-7").json().get("id")

    with (
        shell(script, QUARKUS_HTTP_PORT=str(port)) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}") as client,
    ):
        try:
            await eventually(mission, 150)
            (found,) = client.get("/api/missions").json()
            assert (found["status"], len(found["steps"]), len(found["responderLocationHistory"])) == ("UPDATED", 3, 1)
            for path, checks in ("/health", 2), ("/health/live", 1), ("/health/ready", 1):
                health = client.get(path).json()
                assert (health["status"], len(health["checks"])) == ("UP", checks)
            assert "/api/missions/clear" in client.get("/openapi.json").json()["paths"]
        finally:
            process.terminate()
        assert process.wait(60) == 0


def test_a_bad_object_is_named_and_nothing_is_sent():
    Path("commands.jsonl").write_bytes(b'\xef\xbb\xbf\r\n{"incidentId": "i"}\r\n')
    with shell("redrive missions send-command commands.jsonl --broker sqlite:///broker.db") as process:
        assert "Object 1 is not a CreateMissionCommand" in process.stderr.read()
        assert process.wait(60) == 2
    assert not Path("broker.db").exists()


async def test_health_is_down_without_the_broker(make):
    rig = make()
    statuses = [await rig.http.get(path) for path in ("/health", "/health/ready", "/health/live")]
    assert [(reply.status_code, reply.json()["status"]) for reply in statuses] == [(503, "DOWN")] * 2 + [(200, "UP")]
