"""The manual's walk-through, on SQLite, and the log's export."""

import json
import socket

import pytest
from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from redrive.cli import execute
from redrive_services.officer_delta.logs import logger, logging_set_up
from redrive_services.officer_delta.settings import read_settings
from tests.docs.test_examples import ROOT, blocks, run


def test_the_walk_through_does_what_it_says(tmp_path):
    page = ROOT / "docs" / "services" / "officer-delta.md"
    (tmp_path / "delta.json").write_text(blocks(page, "json")[0], "utf-8-sig", newline="\r\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "".join(blocks(page, "sh")).replace("uv run ", "").replace("4001", str(port))
    output = run(["bash", "-ec", f"trap 'kill $! 2>/dev/null || true' EXIT\n{script}"], tmp_path)
    [call] = [json.loads(line) for line in output.splitlines() if line.startswith('{"method"')]
    assert call["body"]["external_data"]["data"]["officer_role"] == "corporate-secretary"
    for said in ("failed after 5 tries", "goes to officer-delta-error", "goes to officer-delta-invalid"):
        assert said in output


@pytest.mark.parametrize(("content", "said"), [(None, "Cannot read"), ("{}".encode("utf-16"), "not UTF-8")])
def test_send_names_a_file_that_it_cannot_read(tmp_path, capsys, content, said):
    if content:
        (tmp_path / "delta.json").write_bytes(content)
    assert execute(["officer-delta", "send", str(tmp_path / "delta.json"), f"--broker=sqlite:///{tmp_path}/b.db"]) == 2
    assert said in capsys.readouterr().err


async def test_the_log_is_exported_over_otlp(monkeypatch):
    received = []

    async def collect(request):
        received.append((request.path, ExportLogsServiceRequest.FromString(await request.read())))
        return web.Response()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    runner = web.ServerRunner(web.Server(collect))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    environment = {"OTEL_LOG_ENABLED": "true", "OTEL_EXPORTER_OTLP_ENDPOINT": f"127.0.0.1:{runner.addresses[0][1]}"}
    async with logging_set_up(read_settings(environment)):
        logger.error("It failed", extra={"request_id": "r1"})
    await runner.cleanup()

    path, export = received[-1]
    record = export.resource_logs[0].scope_logs[0].log_records[-1]
    assert (path, record.body.string_value, record.severity_number) == ("/v1/logs", "It failed", 17)
    assert {pair.key: pair.value.string_value for pair in record.attributes}["request_id"] == "r1"
