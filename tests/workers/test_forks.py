"""A child that a handler forks behaves like the child of a plain script, and leaves its parent alone."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.cli.conftest import DEADLINE
from tests.cli.test_run import ask, port_of
from tests.workers.support import publish, status_of, until_started, workers

APP = """
import gc, json, multiprocessing, signal, sys
from concurrent.futures import ProcessPoolExecutor
from redrive.current import current_try
from redrive.guard import Guard

app = App("billing")
forking = multiprocessing.get_context("fork")
{source}

@app.consumer("orders")
{kind} handle(body: dict):
    Path("draft").write_text(json.dumps(work()))
    os.rename("draft", "result")

async def main():
    async with app.running() as runtime:
        await runtime.until_idle()

if __name__ == "__main__":
    asyncio.run(main())
"""
INHERITANCE = """
guard = Guard("users", concurrency=1)

def refusal(publish):
    try:
        publish("receipts", 1)
    except RuntimeError as error:
        return str(error)

def look():
    return {
        "signals": [str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGXCPU)],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "wake-up": signal.set_wakeup_fd(-1),
        "collector": [*gc.get_threshold(), gc.get_freeze_count()],
        "in a try": current_try.get() is not None,
        "guarded": guard(asyncio.run)(asyncio.sleep(0, "called")),
        "refusals": [refusal(app.publish), refusal(app.publish_sync)],
    }

def busy():
    Path("busy").touch()
    time.sleep(120)

@guard
def work():
    with forking.Pool(1) as pool:
        pool.apply_async(busy)
        while not Path("busy").exists():
            time.sleep(0.01)
    statuses = set()
    for _ in range(20):  # These are signalled while they are still starting.
        child = forking.Process(target=time.sleep, args=(120,))
        child.start()
        child.terminate()
        child.join()
        statuses.add(child.exitcode)
    with ProcessPoolExecutor(1, forking) as executor:
        return {**executor.submit(look).result(), "statuses": list(statuses)}
"""
LINGERING = """
def linger():
    Path("lingering").touch()
    time.sleep(120)

def work():
    child = forking.Process(target=linger)
    child.start()
    return child.pid
"""
RUN = [sys.executable, "-m", "redrive", "run", "shop:app", "--until-idle"]
COMMANDS = {
    "alone": RUN,
    "supervised": [*RUN, "--workers", "1", "--http", "0"],
    "embedded": [sys.executable, "shop.py"],
}


def run_once(shell, command, kind, source):
    """What `work()` returned in a handler. The whole process group is ended, so a failure leaves no child behind."""
    shell.write("shop.py", APP.format(kind=kind, source=source))
    publish(shell, [1])
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            assert status_of(process) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return json.loads(Path("result").read_text())


@pytest.mark.parametrize("kind", ["async def", "def"])
@pytest.mark.parametrize("how", COMMANDS)
def test_a_child_inherits_nothing_of_ours(shell, how, kind):
    seen = run_once(shell, COMMANDS[how], kind, INHERITANCE)
    assert [text.startswith("A forked child cannot publish") for text in seen.pop("refusals")] == [True, True]
    interrupt, *others = seen.pop("signals")
    assert others == [str(signal.SIG_DFL)] * 2
    if how != "embedded":  # There, the handler is that of the host's own `asyncio.run`.
        assert interrupt in (str(signal.default_int_handler), str(signal.SIG_IGN))
    defaults = subprocess.check_output([sys.executable, "-c", "import gc; print(list(gc.get_threshold()))"])
    assert seen == {
        "blocked": [],
        "wake-up": -1,
        "collector": [*json.loads(defaults), 0],
        "in a try": False,
        "guarded": "called",
        "statuses": [-signal.SIGTERM],
    }


@pytest.mark.parametrize("options", [[], ["--workers", "1"]], ids=["alone", "supervised"])
def test_a_child_that_outlives_its_parent_holds_none_of_its_addresses(shell, options):
    shell.write("shop.py", APP.format(kind="def", source=LINGERING))
    process = shell.start("run", "shop:app", "--http", "0", *options)
    until_started(shell, 1)
    port, parent = port_of(shell), psutil.Process([process.pid, *workers(shell)][-1])
    with closing(ask(port, "/health/live")) as client:
        client.getresponse().read()
        publish(shell, [1])
        shell.wait_for(lambda: Path("result").exists() and Path("lingering").exists())
        child = psutil.Process(json.loads(Path("result").read_text()))
        try:
            parent.kill()
            if options:
                shell.wait_for(lambda: "Restarting" in shell.log())
                until_started(shell, 1)  # Publishing has emptied the log.
                process.terminate()
            status_of(process)
            client.sock.settimeout(DEADLINE)
            assert client.sock.recv(1) == b""
            socket.create_server(("127.0.0.1", port)).close()
            assert child.status() != psutil.STATUS_ZOMBIE
        finally:
            child.kill()


def test_a_child_that_exits_from_a_task_does_not_shut_the_app_down(shell):
    source = """
async def fork():
    if not (pid := os.fork()):
        sys.exit(3)
    Path("status").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))

@asynccontextmanager
async def lifespan():
    try:
        yield
    finally:
        with open("closed", "a") as closed:
            closed.write("x")

app = App("billing", lifespan=lifespan)

def work():
    asyncio.create_task(fork())
"""
    run_once(shell, RUN, "async def", source)
    assert (Path("status").read_text(), Path("closed").read_text()) == ("3", "x")


@pytest.mark.parametrize("kind", ["async def", "def"])
@pytest.mark.parametrize("how", ["alone", "embedded"])
@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("1 / 0", 1), ("return", 0)])
def test_a_child_that_leaves_the_handler_ends(shell, how, kind, ending, status):
    source = f"""
def work():
    if not (pid := os.fork()):
        {ending}
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""
    assert run_once(shell, COMMANDS[how], kind, source) == status
