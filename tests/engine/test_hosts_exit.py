"""An embedded app lets its host exit, and charges no message for it."""

import signal
import subprocess
import sys

import pytest

from redrive.engine.threads import Threads

HOST = """
import asyncio, os, signal, sys, time
from redrive import App, DeadLetter, Message, Policy, Rule

url, handler, number = sys.argv[1:]
number = int(number)
app = App("host")

@app.consumer("in", policy=Policy(Rule(BaseException, DeadLetter())))
async def handle(body: int, message: Message):
    print(body, message.attempt, flush=True)
    if number and body == 0:
        await asyncio.sleep(0.2)
        os.kill(os.getpid(), number)
        time.sleep(60)
    elif number:
        await asyncio.sleep(60)

async def main():
    async with app.running(url) as running:
        if number:
            await asyncio.gather(*(app.publish("in", n, key="ab"[n % 2]) for n in range(4)))
        await running.until_idle()

signal.signal(signal.SIGTERM, eval(handler))
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("handler", "number", "status"),
    [
        ("lambda number, frame: sys.exit(7)", signal.SIGTERM, 7),
        ("lambda *_: sys.exit(7)", signal.SIGTERM, 7),
        ("signal.default_int_handler", signal.SIGTERM, -signal.SIGINT),
    ],
)
def test_the_host_exits_and_every_message_comes_back_untried(tmp_path, handler, number, status):
    def run(number):
        command = [sys.executable, "-c", HOST, f"sqlite:///{tmp_path}/broker.db", handler, str(int(number))]
        return subprocess.run(command, capture_output=True, text=True, timeout=50)

    first = run(number)
    assert first.returncode == status, first.stderr
    assert sorted(first.stdout.splitlines()) == ["0 1", "1 1"]
    assert "never retrieved" not in first.stderr
    assert sorted(run(0).stdout.splitlines()) == ["0 1", "1 1", "2 1", "3 1"]


def test_a_handlers_own_exit_is_a_failed_try(start):
    async def handler(number: int):
        sys.exit(1)

    kit = start(handler=handler, keys="a")
    kit.run_until_idle()
    assert [letter.failure.error_type for letter in kit.dead_letters()] == ["SystemExit"]


def test_a_signal_while_a_plain_handler_is_being_given_its_thread_is_the_hosts_exit(start, monkeypatch):
    monkeypatch.setattr(Threads, "_ring", lambda _: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, lambda number, frame: sys.exit(7))

    def handler(number: int): ...

    try:
        kit = start(handler=handler, keys="a")
        with pytest.raises(SystemExit):
            kit.run_until_idle()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not kit.dead_letters()


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_what_a_plain_handler_raises_is_never_the_hosts_exit(start, error):
    def handler(number: int):
        raise error

    kit = start(handler=handler, keys="a")
    kit.run_until_idle()
    assert [letter.failure.error_type for letter in kit.dead_letters()] == [error.__name__]
