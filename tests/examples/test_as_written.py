"""Runs the commands of examples/README.md, in a copy of that folder."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def commands_under(heading):
    section = (EXAMPLES / "README.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(r"^```sh\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)[1].replace("uv run ", "")


@pytest.fixture
def run(tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("*.db*"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(script, **variables):
        settings = {"cwd": folder, "env": {"PATH": path, **variables}, "start_new_session": True, "text": True}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["bash", "-ec", script], **pipes, **settings) as shell:
            try:
                output, _ = shell.communicate(timeout=150)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0, output
        return output

    return run


def test_fastapi_consumes_what_its_route_published_and_shuts_down_cleanly(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    output = run(commands_under("FastAPI").replace("8000", str(port)))
    assert '{"accepted":"a"}' in output
    assert '{"id":"a","customer":"c-17","pence":250}' in output
    assert "Application shutdown complete" in output


def test_sqlalchemy_credits_each_payment_once_however_often_it_comes(run):
    output = run(commands_under("A plain handler with SQLAlchemy") * 2)
    assert output.count("current 1500\nsavings 250\n") == 2
    assert "pence must be above zero" in output


def test_sqlalchemy_on_postgresql(run, postgres_database):
    url = postgres_database.replace("postgresql:", "postgresql+psycopg:")
    assert run(commands_under("A plain handler with SQLAlchemy"), DATABASE_URL=url).endswith("1500\nsavings 250\n")


def test_the_test_kits_tests_pass(run):
    assert "3 passed" in run(commands_under("The test kit"))
