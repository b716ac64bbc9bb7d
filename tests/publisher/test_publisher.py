"""`Publisher` on real brokers: from threads, event loops and forked processes, and with the broker down."""

import asyncio
import gc
import os
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from redrive import ConfigError, Publisher, PublishTimedOut, Unroutable
from redrive.testing.conformance.waiting import until
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401

BROKERS = ["sqlite", "postgres", "kafka", "rabbitmq"]
WEB = """
import os
from redrive import Publisher

publisher = Publisher()
publisher.publish_sync(os.environ["TOPIC"], 0)

def application(environ, start_response):
    publisher.publish_sync(os.environ["TOPIC"], int(environ["PATH_INFO"][1:]))
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
"""
# It forks while publishing, leaves a thread running, and never awaits its last message or closes its publisher.
CARELESS = """
import asyncio, ctypes, os, sys, threading
from redrive import Publisher

publisher, topic = Publisher(), os.environ["TOPIC"]

async def forget(number):
    publisher.publish(topic, number).close()

def after_the_main_thread():
    threading.main_thread().join()
    publisher.publish_sync(topic, 3)
    publisher.close_sync()
    asyncio.run(forget(4))

def fork_in_c():
    publisher.publish_sync(topic, 0)
    if not (child := ctypes.PyDLL(None).fork()):
        ctypes.pythonapi.PyOS_AfterFork_Child()
    return child

asyncio.run(forget(1))  # The fork comes while this is still connecting.
if not (child := fork_in_c() if sys.argv[1] == "c" else os.fork()):
    publisher.publish_sync(topic, 2)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
threading.Thread(target=after_the_main_thread).start()
"""
# It forks while another thread's first publish is in the middle of an import.
HASTY = """
import os, signal, sys, threading
from redrive import Publisher

publisher, importing, forked = Publisher(), threading.Event(), threading.Event()

def linger(event, arguments):
    if event == "import" and arguments[0].startswith("importlib.metadata.") and not importing.is_set():
        importing.set()
        forked.wait(0.5)

sys.addaudithook(linger)
threading.Thread(target=publisher.publish_sync, args=("orders", 1)).start()
assert importing.wait(30)
if not (child := os.fork()):
    signal.alarm(30)
    publisher.publish_sync("orders", 2)
    sys.exit()
forked.set()
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture(params=BROKERS)
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


@pytest.fixture
async def seen(broker):  # noqa: F811
    app, numbers = broker.app(), []

    @app.consumer(broker.topic)
    async def handle(number: int):
        numbers.append(number)

    async with broker.running(app):
        yield numbers


def environment(harness):
    return os.environ | {"REDRIVE_BROKER": harness.url, "TOPIC": harness.topic}


@pytest.fixture(autouse=True)
def publisher_threads(monkeypatch):
    """Lists this test's publishing threads. Other tests may have left a publisher or a kit open."""
    monkeypatch.setattr(Publisher, "_captured_by", None)
    earlier = set(threading.enumerate())
    return lambda: [each for each in set(threading.enumerate()) - earlier if each.name == "redrive-publisher"]


async def test_threads_and_event_loops_share_one_publisher_and_keep_their_order(harness, seen, publisher_threads):
    def blocking(first):
        for number in range(first, first + 20):
            publisher.publish_sync(harness.topic, number, key=str(first))

    async def pipelined(first):
        await asyncio.gather(*[publisher.publish(harness.topic, n, key=str(first)) for n in range(first, first + 20)])

    async with Publisher(harness.url) as publisher:
        await asyncio.gather(
            pipelined(0),
            *(asyncio.to_thread(blocking, first) for first in (20, 40)),
            *(asyncio.to_thread(asyncio.run, pipelined(first)) for first in (60, 80)),
        )
    assert not publisher_threads()
    await until(lambda: len(seen) == 100)
    assert sorted(seen, key=lambda number: number // 20) == list(range(100))


@pytest.mark.parametrize(
    ("harness", "fork"),
    [*((name, "python") for name in BROKERS), ("kafka", "c"), ("rabbitmq", "c")],
    indirect=["harness"],
)
async def test_a_fork_and_an_exit_lose_and_repeat_nothing(harness, fork, seen):
    command = [sys.executable, "-c", CARELESS, fork]
    done = await asyncio.to_thread(subprocess.run, command, env=environment(harness), capture_output=True, timeout=45)
    assert done.returncode == 0, done.stderr.decode()
    assert b"Traceback" not in done.stderr
    expected = list(range(0 if fork == "c" else 1, 5))
    await until(lambda: len(seen) >= len(expected))
    assert sorted(seen) == expected


def test_a_fork_during_another_threads_first_publish_leaves_the_child_able_to_publish(tmp_path):
    variables = os.environ | {"REDRIVE_BROKER": f"sqlite:///{tmp_path}/broker.db"}
    subprocess.run([sys.executable, "-c", HASTY], env=variables, check=True)


@pytest.mark.parametrize("harness", ["kafka", "rabbitmq"], indirect=True)
async def test_gunicorns_workers_publish_after_a_preloaded_app_has(harness, seen, tmp_path):
    def get(number):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{listening.getsockname()[1]}/{number}", timeout=60) as response:
            return int(response.read())

    def ask():
        with ThreadPoolExecutor(4) as pool:
            return set(pool.map(get, range(1, 21)))

    (tmp_path / "web.py").write_text(WEB)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        options = [
            "--preload",
            "--workers=2",
            "--threads=2",
            f"--bind=fd://{listening.fileno()}",
            "--no-control-socket",
        ]
        command = [sys.executable, "-m", "gunicorn", *options, "web"]
        server = await asyncio.create_subprocess_exec(
            *command, cwd=tmp_path, env=environment(harness), pass_fds=[listening.fileno()], stderr=subprocess.PIPE
        )
        try:
            workers = await asyncio.to_thread(ask)
        finally:
            server.terminate()
            _, log = await server.communicate()
    assert (server.returncode, server.pid in workers) == (0, False)
    assert b"SIGKILL" not in log
    await until(lambda: len(seen) >= 21)
    assert sorted(seen) == list(range(21))


@pytest.mark.parametrize("url", ["kafka://{}", "amqp://user:secret@{}", "postgresql://user:secret@{}/db"])
def test_a_broker_that_is_down_gives_an_error_that_names_it(url, closed_port):
    address = f"127.0.0.1:{closed_port}"
    with Publisher(url.format(address)) as publisher, pytest.raises(PublishTimedOut, match=address) as raised:
        publisher.publish_sync("orders", 1)
    assert "secret" not in str(raised.value)


def test_it_connects_on_first_use_and_again_after_a_failure_or_a_close(monkeypatch, tmp_path, publisher_threads):
    monkeypatch.delenv("REDRIVE_BROKER", raising=False)
    publisher = Publisher()
    with pytest.raises(ConfigError, match="REDRIVE_BROKER"):
        publisher.publish_sync("orders", 1)
    monkeypatch.setenv("REDRIVE_BROKER", f"sqlite:///{tmp_path}/folder/broker.db")
    (tmp_path / "folder").touch()
    with pytest.raises(ConfigError):
        publisher.publish_sync("orders", 1)
    (tmp_path / "folder").unlink()
    (tmp_path / "folder").mkdir()
    for _ in range(2):
        with publisher:
            publisher.publish_sync("orders", 1)
            with pytest.raises(ConfigError, match="has neither"):
                publisher.publish_sync("orders", 1, routing_key="a")
        assert not publisher_threads()


async def test_a_forgotten_publisher_ends_its_threads(tmp_path, publisher_threads):
    await Publisher(f"sqlite:///{tmp_path}/broker.db").publish("orders", 1)
    gc.collect()
    await until(lambda: not publisher_threads())


@pytest.mark.parametrize("harness", ["rabbitmq"], indirect=True)
async def test_a_handlers_unconfirmed_publish_holds_its_message_back(broker):  # noqa: F811
    app, publisher = broker.app(), Publisher(broker.url)

    @app.consumer(broker.topic)
    async def handle(number: int):
        publisher.publish(f"{broker.topic}-missing", number).close()

    await broker.fill(app, [1])
    async with publisher, broker.running(app) as runtime:
        await until(runtime.held)
        assert Unroutable.__name__ in str(runtime.held()[0])
