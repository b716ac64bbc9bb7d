"""`python -m tools.servers`, tried with PostgreSQL because it starts fastest."""

import signal
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from tools.check import ROOT


def servers(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "tools.servers", *arguments], cwd=ROOT, text=True, **pipes)


def beside_postgres():
    """Run a command that prints the URL, waits for a line and exits with status 7."""
    return servers("postgres", "--", "sh", "-c", 'echo "$POSTGRES_URL"; read -r line; exit 7')


def listening(url):
    address = urlsplit(url.strip())
    with socket.socket() as client:
        return client.connect_ex((address.hostname, address.port)) == 0


def test_exports_the_url_passes_on_the_status_and_stops_the_server():
    with beside_postgres() as process:
        url = process.stdout.readline()
        assert url.startswith("postgresql://postgres@127.0.0.1:")
        assert listening(url)
        process.communicate("\n")
    assert process.returncode == 7
    assert not listening(url)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_ends_the_command_and_the_server(number):
    # A background job ignores SIGINT, and its children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = beside_postgres()
    signal.signal(signal.SIGINT, previous)
    with process:
        url = process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert not listening(url)


def test_the_server_does_not_outlive_a_killed_launcher():
    with beside_postgres() as process:
        url = process.stdout.readline()
        assert listening(url)
        process.kill()
    deadline = time.monotonic() + 60
    while listening(url):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["redis", "--", "true"], 2, "invalid choice: 'redis'"),
        (["postgres"], 2, "give a command to run after --"),
        (["postgres", "--", "no-such-command"], 127, "no-such-command"),
    ],
)
def test_bad_arguments_are_refused(arguments, status, complaint):
    process = servers(*arguments)
    assert complaint in process.communicate()[1]
    assert process.returncode == status
