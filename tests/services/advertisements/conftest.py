"""The service as `redrive run` starts it, beside a local stand-in for the User service."""

import asyncio
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from redrive import ServiceOptions
from redrive_services.advertisements import service

SETTINGS = ("VCAP_SERVICES", "VCAP_APPLICATION", "PORT", "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "CF_INSTANCE_INDEX")


class Users(ThreadingHTTPServer):
    """Answers with `status` and `body` once `answering` is set. With no status, `body` is all that it sends."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), UserHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.body, self.delay, self.calls = 200, b'{"premiumUser": true}', 0, []
        self.answering = threading.Event()
        self.answering.set()

    def handle_error(self, *_):
        """A caller that timed out has hung up."""


class UserHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        users = self.server
        users.calls.append(self.path)
        users.answering.wait()
        time.sleep(users.delay)
        if users.status:
            self.send_response(users.status)
            self.send_header("Content-Length", str(len(users.body)))
            self.end_headers()
        self.wfile.write(users.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def users(monkeypatch, tmp_path):
    with Users() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in SETTINGS:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("USER_ROUTE", server.url)
        monkeypatch.chdir(tmp_path)
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    return "sqlite:///ads.db" if request.param == "sqlite" else request.getfixturevalue("postgres_database")


@pytest.fixture
async def start(users):
    """Starts the service within the test's process, and returns a client for it."""
    stop, hosts = asyncio.Event(), []

    async def host(web, ready):
        client = httpx.AsyncClient(transport=httpx.ASGITransport(web), base_url="http://127.0.0.1")
        async with web.lifespan(), client:
            ready.set_result(client)
            await stop.wait()

    async def start(store="sqlite:///ads.db"):
        ready = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(host(service(ServiceOptions(store=store)).web, ready))
        await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        hosts.append(task)
        return ready.result()

    yield start
    stop.set()
    await asyncio.gather(*hosts)


@pytest.fixture
def run(users, tmp_path):
    """Starts `redrive run advertisements`, and returns its process, a client and its log file."""

    @contextmanager
    def running(*arguments):
        log = tmp_path / "service.log"
        command = [sys.executable, "-m", "redrive", "run", "advertisements", "--http", "127.0.0.1:0", *arguments]
        with (
            log.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output, env=os.environ) as process,
        ):
            try:
                with httpx.Client(timeout=60, trust_env=False) as client:
                    deadline = time.monotonic() + 60
                    while process.poll() is None and not is_up(client, log):
                        assert time.monotonic() < deadline, log.read_text()
                        time.sleep(0.05)
                    yield process, client, log
            finally:
                process.kill()

    def is_up(client, log):
        if found := re.search(r"Serving HTTP on (http://127\.0\.0\.1:\d+)", log.read_text()):
            client.base_url = found[1]
            try:
                return client.get("/health").status_code == 200
            except httpx.TransportError:
                pass
        return False

    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))
