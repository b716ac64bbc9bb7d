"""An embedded app lets its host exit, and charges no message for it."""

import signal
import subprocess
import sys

import pytest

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
