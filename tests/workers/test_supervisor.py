import os
import re
import signal
import urllib.request
from pathlib import Path

import psutil
import pytest
from confluent_kafka.admin import AdminClient

from tests.workers.support import GATED, is_gone, notes, publish, status_of, until_started, workers, write_app

RUN = ("run", "shop:app", "--workers", "2")


def test_until_idle_waits_for_what_any_worker_holds(shell, any_broker, topic):
    """The last message dies with its worker after the other worker has long been idle."""
    dies_once = "if n == 7 and not os.path.exists('died'): await asyncio.sleep(2); Path('died').touch(); os._exit(0)"
    write_app(shell, dies_once, topic=topic)
    assert shell.run("topology", "shop:app", "apply").returncode == 0
    publish(shell, range(50), topic)
    result = shell.run(*RUN, "--until-idle")
    assert result.returncode == 0, result.stderr
    assert {number for _, number in notes("done")} == set(range(50))
    assert len(workers(shell)) == 3 and all(map(is_gone, workers(shell)))


@pytest.mark.parametrize("how", ["terminate", "interrupt the group", "kill"])
def test_workers_drain_however_the_supervisor_is_ended(shell, how):
    write_app(shell, GATED)
    publish(shell, [1])
    supervisor = shell.start(*RUN, start_new_session=True)
    until_started(shell, 2)
    shell.wait_for(lambda: notes("began"))
    family = [process.pid for process in psutil.Process(supervisor.pid).children(recursive=True)]
    if how == "interrupt the group":
        os.killpg(supervisor.pid, signal.SIGINT)
    else:
        getattr(supervisor, how)()
    shell.wait_for(lambda: any(map(is_gone, workers(shell))))
    Path("gate").touch()
    assert status_of(supervisor) == (-signal.SIGKILL if how == "kill" else 0)
    shell.wait_for(lambda: all(map(is_gone, family)))
    assert notes("done") == notes("began") and len(workers(shell)) == 2


def test_a_second_signal_ends_all_at_once(shell):
    write_app(shell, GATED)
    publish(shell, [1])
    supervisor = shell.start(*RUN)
    shell.wait_for(lambda: notes("began"))
    supervisor.terminate()
    shell.wait_for(lambda: any(map(is_gone, workers(shell))))
    shell.wait_for(lambda: supervisor.terminate() or supervisor.poll())
    assert supervisor.returncode == 143
    shell.wait_for(lambda: all(map(is_gone, workers(shell))))
    assert not notes("done")


def test_a_handlers_exit_status_is_not_taken_for_the_workers_own(shell):
    write_app(shell, "os._exit(2)")
    publish(shell, [1])
    result = shell.run("run", "shop:app", "--workers", "1", "--until-idle")
    assert result.returncode == 0
    waits = re.findall(r"Restarting worker 0 in (\d+) ms. It exited with status 2", result.stderr)
    assert len(waits) == 5 and int(waits[0]) < int(waits[-1])


FAILING_LIFESPAN = """
@asynccontextmanager
async def lifespan():
    raise ValueError("no licence")
    yield
app = App("billing", lifespan=lifespan)
app.consumer("orders")(handle)
"""


@pytest.mark.parametrize(
    ("app", "arguments", "status", "text"),
    [
        ({"handler": "1 / 0", "settings": "policy=Policy(Rule(Exception, Stop()))"}, [], 5, "met the policy's Stop()"),
        ({}, ["--option", "colour=red"], 2, "colour"),
        ({"extra": FAILING_LIFESPAN}, [], 1, "no licence"),
        ({"handler": "raise Unavailable('down')"}, ["--until-idle", "--max-wait", "6"], 4, "Not idle after 6 s"),
    ],
    ids=["Stop", "option", "lifespan", "max-wait"],
)
def test_what_a_restart_cannot_mend_ends_the_whole_run(shell, app, arguments, status, text):
    write_app(shell, **app)
    publish(shell, [1])
    result = shell.run(*RUN, *arguments)
    assert result.returncode == status
    assert text in " ".join(result.stderr.partition("\nError: ")[2].split())
    assert len(workers(shell)) == 2 and all(map(is_gone, workers(shell)))
    if status == 4 and notes("began"):
        assert "is held after" in " ".join(result.stderr.split())


def test_a_count_that_makes_no_sense_is_refused(shell):
    result = shell.run("run", "shop:app", "--workers", "0")
    assert result.returncode == 2 and "from 1 to" in result.stderr


WEB = """
async def web(scope, receive, send):
    if scope["type"] == "lifespan":
        for _ in range(2):
            await send({"type": (await receive())["type"] + ".complete"})
    else:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%d" % os.getpid()})

service = Service(app, web=web)
"""


def test_workers_share_one_address_which_outlasts_them(shell):
    def get(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address + path, timeout=60) as reply:
            return reply.read()

    write_app(shell, extra=WEB)
    supervisor = shell.start("run", "shop:service", "--workers", "2", "--http", "0")
    until_started(shell, 2)
    (address,) = set(re.findall(r"http://127.0.0.1:\d+", shell.log()))
    assert int(get("/")) in workers(shell) and b"ok" in get("/health/ready")
    for pid in workers(shell):
        os.kill(pid, signal.SIGKILL)
    until_started(shell, 4)
    assert int(get("/")) in workers(shell)[2:]
    supervisor.terminate()
    assert status_of(supervisor) == 0


def test_on_kafka_neither_a_restart_nor_a_deploy_waits_out_a_session(shell, kafka_url, topic, monkeypatch):
    monkeypatch.setenv("REDRIVE_BROKER", kafka_url)
    monkeypatch.setenv("REDRIVE_OPTION", "session.timeout.ms=280000")
    write_app(shell, "if n == 1 and not os.path.exists('died'): Path('died').touch(); os._exit(9)", topic=topic)
    for number in (1, 2):
        publish(shell, [number], topic)
        assert status_of(shell.start("run", "shop:app", "--workers", "1", "--until-idle")) == 0
    assert [number for _, number in notes("done")] == [1, 2]


def test_on_kafka_a_death_in_the_middle_of_a_hand_over_strands_no_partition(shell, kafka_url, topic, monkeypatch):
    """The first worker is killed while it waits for its handlers, so as to give partitions to a newcomer."""
    monkeypatch.setenv("REDRIVE_BROKER", kafka_url)
    monkeypatch.setenv("REDRIVE_OPTION", "session.timeout.ms=120000")
    # In the same group, the member that reads retries might ask for the missing rebalance.
    write_app(shell, GATED, f"retry_group='{topic}-retries'", topic=topic)
    publish(shell, range(50), topic)
    shell.start("run", "shop:app", "--workers", "1")
    shell.wait_for(lambda: len(notes("began")) == 50)
    newcomer = shell.start("run", "shop:app", "--until-idle")
    admin, group = AdminClient({"bootstrap.servers": kafka_url.removeprefix("kafka://")}), f"{topic}-billing"

    def is_handing_over():
        found = admin.describe_consumer_groups([group])[group].result()
        owned = [each for member in found.members for each in member.assignment.topic_partitions if each.topic == topic]
        return len(found.members) == 2 and 0 < len(owned) < 12

    shell.wait_for(is_handing_over)
    os.kill(notes("began")[0][0], signal.SIGKILL)
    Path("gate").touch()
    assert status_of(newcomer) == 0
    assert {number for _, number in notes("done")} == set(range(50))
