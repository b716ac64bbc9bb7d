"""Runs the real command in a folder of its own."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
import uuid

import pytest

from redrive.cli import execute

PRELUDE = """\
import asyncio, logging, os, time
from contextlib import asynccontextmanager
from pathlib import Path
from redrive import *
"""
DEADLINE = 60


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + textwrap.dedent(source))

    def start(self, *arguments, **settings):
        """Its standard error goes to a file, which `log` reads."""
        with open(self.folder / "stderr", "wb") as stderr:
            settings = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr, **settings}
            process = subprocess.Popen([sys.executable, "-P", "-m", "redrive", *arguments], **settings)
        self.started.append(process)
        return process

    def run(self, *arguments, input=b""):
        process = self.start(*arguments, stdin=subprocess.PIPE)
        stdout, _ = process.communicate(input, timeout=2 * DEADLINE)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout.decode(), self.log())

    def log(self):
        return (self.folder / "stderr").read_text()

    def records(self):
        return [json.loads(line) for line in self.log().splitlines() if line.startswith("{")]

    def wait_for(self, condition):
        deadline = time.monotonic() + DEADLINE
        while not (result := condition()):
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.02)
        return result


@pytest.fixture
def shell(tmp_path, monkeypatch):
    for name in set(os.environ):
        if name.startswith("REDRIVE_") or name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("REDRIVE_BROKER", f"sqlite:///{tmp_path}/broker.db")
    monkeypatch.chdir(tmp_path)
    shell = Shell(tmp_path)
    yield shell
    for process in shell.started:
        with process:
            process.kill()


@pytest.fixture
def call(shell, capsys, monkeypatch):
    """The same without a new process, for commands that end by themselves and set up no logging."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments):
        status = execute(arguments)
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    yield call
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(shell.folder)):
            del sys.modules[name]


@pytest.fixture(params=["sqlite", "postgres", "kafka", "rabbitmq"])
def any_broker(request, shell, monkeypatch):
    if request.param != "sqlite":
        fixture = "postgres_database" if request.param == "postgres" else f"{request.param}_url"
        monkeypatch.setenv("REDRIVE_BROKER", request.getfixturevalue(fixture))
    return request.param


@pytest.fixture
def topic():
    return f"cli-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def refused_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
