"""The kit, as a user's test meets it."""

import asyncio
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from redrive import App, Breaker, ConfigError, DeadLetter, Guard, Policy, Rule, TimedOut, TooLarge
from redrive.testing import Kit, NeverIdle, block_on, kill_process

STRICT = Policy(Rule(Exception, DeadLetter()))


@pytest.fixture
def app():
    return App("app")


@pytest.fixture
def relay(app):
    @app.consumer("in")
    async def handler(number: int):
        await app.publish("out", number)

    return app


def test_the_fixture_works_with_no_asyncio_plugin(tmp_path):
    (tmp_path / "test_user.py").write_text("""
from redrive import App

app = App("app")

@app.consumer("in")
def handler(number: int):
    app.publish_sync("out", number + 1)

def test_once(redrive_kit):
    kit = redrive_kit(app)
    kit.publish("in", 1)
    kit.run_until_idle()
    assert [found.json() for found in kit.published("out")] == [2]

test_again = test_once
""")
    options = ["--disable-plugin-autoload", "-p", "redrive.testing.plugin", "-W", "error"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr


def test_a_run_that_cannot_end_lists_what_is_held(relay):
    with Kit(relay, partitions=1) as kit:
        for _ in range(3):
            kit.publish("in", 1, key="a")
        kit.fail(ConnectionError("refused"))
        with pytest.raises(NeverIdle) as raised:
            kit.run_until_idle(max_tries=50)
    assert "in.app: 3 not settled" in str(raised.value)
    assert "in[0]@0 is held after 50 tries, with 2 behind it: ConnectionError: refused" in str(raised.value)


def test_a_handler_that_never_returns_is_named(app):
    @app.consumer("in", timeout=None)
    async def handler(number: int):
        await asyncio.Event().wait()

    with Kit(app) as kit, pytest.raises(NeverIdle, match=r"after 7 d .*\n.*\n  in\[0\]@0 has been running"):
        kit.publish("in", 1)
        kit.run_until_idle()


def test_an_app_that_feeds_itself_for_ever_is_cut_short(app):
    @app.consumer("in")
    async def handler(number: int):
        await app.publish("in", number + 1)

    with Kit(app) as kit, pytest.raises(NeverIdle):
        kit.publish("in", 0)
        kit.run_until_idle(max_tries=100)


def test_a_handler_that_only_spins_still_times_out(app):
    @app.consumer("in", policy=STRICT, timeout=1)
    async def handler(number: int):
        while True:
            await asyncio.sleep(0)

    with Kit(app) as kit:
        kit.publish("in", 0)
        kit.run_until_idle()
        assert kit.dead_letters()[0].failure.error_type == "TimedOut"


def test_the_clock_waits_for_threads(app):
    @app.consumer("plain", timeout=0.001)
    def plain(number: int):
        time.sleep(0.02)

    @app.consumer("executor", timeout=0.001)
    async def executor(number: int):
        await asyncio.to_thread(time.sleep, 0.02)

    with Kit(app, patience=120) as kit:
        for source in ("plain", "executor") * 3:
            kit.publish(source, 0, key="a")
            kit.run_until_idle()
        assert [(found.outcome, found.ended_at - found.at) for found in kit.tries] == [("succeeded", 0)] * 6
        began = kit.now
        kit.run(asyncio.to_thread(time.sleep, 0.02))
        assert kit.now == began


def test_a_thread_that_outlasts_patience_is_taken_as_hung(app):
    release = threading.Event()

    @app.consumer("in", timeout=10)
    def handler(number: int):
        release.wait()

    with Kit(app, patience=0.05) as kit:
        kit.publish("in", 0)
        kit.run_until(lambda: kit.ended)
        release.set()
        assert kit.ended[0].ending == "stuck"


def test_a_plain_decorator_around_an_async_handler_is_followed_to_its_end(app):
    async def work():
        await asyncio.sleep(100)

    @app.consumer("in", policy=STRICT, timeout=10)
    def handler(number: int):
        return work()

    with Kit(app) as kit:
        kit.publish("in", 0)
        kit.run_until_idle()
        assert [(found.outcome, found.ended_at) for found in kit.tries] == [("cancelled", 10)]


def test_an_async_guard_times_out_in_virtual_time(app):
    slow = Guard("slow", timeout=600)(asyncio.sleep)

    @app.consumer("in", policy=Policy(Rule(TimedOut, DeadLetter())), timeout=None)
    async def handler(seconds: int):
        await slow(seconds)

    with Kit(app) as kit:
        kit.publish("in", 3600)
        kit.run_until_idle()
        assert [(found.outcome, found.ended_at) for found in kit.tries] == [("failed", 600)]


def test_a_circuit_that_one_test_opened_is_closed_in_the_next(app):
    @Guard("db", breaker=Breaker(minimum_calls=1))
    async def call(down):
        if down:
            raise ConnectionError

    @app.consumer("in")
    async def handler(down: bool):
        await call(down)

    with Kit(app) as kit:
        kit.publish("in", True)
        kit.run_for(3600)
    with Kit(app) as kit:
        kit.publish("in", False)
        kit.run_until_idle()
        assert [(found.at, found.outcome) for found in kit.tries] == [(0, "succeeded")]


@pytest.mark.parametrize("plain", [False, True])
def test_nothing_of_a_killed_member_runs_on(app, plain):
    seen = []

    async def work(number: int):
        await (kill_process() if number and not seen else asyncio.sleep(10))
        seen.append(number)

    def work_on_thread(number: int):
        block_on(work(number))

    app.consumer("in")(work_on_thread if plain else work)
    with Kit(app) as kit:
        kit.publish("in", 0)
        kit.after(5, lambda: kit.publish("in", 1))
        kit.run_for(5.5)
        assert [member.ending for member in kit.ended] == ["killed"]
        kit.stop()
        kit.run_for(100)
    assert not seen
    assert [found.outcome for found in kit.tries] == ["killed", "killed"]


def test_closing_ends_every_lifespan_and_frees_the_app():
    open_lifespans = []

    @asynccontextmanager
    async def lifespan():
        open_lifespans.append(None)
        try:
            yield
        finally:
            open_lifespans.pop()

    app = App("app", lifespan=lifespan)
    with Kit(app, members=2) as kit:
        kit.after(1, kit.members[0].kill)
        kit.run_for(5)
        assert len(open_lifespans) == 3
    assert not open_lifespans
    with pytest.raises(RuntimeError, match="not running"):
        app.publish_sync("out", 1)


def test_errors_in_a_lifespan_or_an_action_are_raised_from_the_run(relay):
    with Kit(App("broken", lifespan=lambda: 1 / 0)) as kit, pytest.raises(ZeroDivisionError):
        kit.run_for(1)
    with Kit(relay) as kit, pytest.raises(KeyError):
        kit.after(1, lambda: {}["missing"])
        kit.run_for(2)


def test_apps_share_the_broker_and_a_replay_reaches_only_the_one_that_failed(relay):
    first, second = App("first"), App("second")
    for app in (first, second):

        @app.consumer("out", policy=STRICT)
        async def handler(number: int): ...

    with Kit(relay, first, second) as kit:
        kit.fail(KeyError, source="out", when=lambda found: found.group == "second", times=1)
        kit.publish("in", 7)
        kit.run_until_idle()
        kit.replay(*kit.dead_letters())
        kit.run_until_idle()
        assert sorted(found.group for found in kit.tries) == ["app", "first", "second", "second"]
        assert not kit.dead_letters()


def test_commits_are_lazy_so_a_kill_repeats_the_latest_work(relay):
    with Kit(relay) as kit:
        kit.publish("in", 1)
        kit.run_until_idle()
        kit.publish("in", 2)
        kit.run_for(0.01)
        kit.members[0].kill()
        kit.run_until_idle()
        assert [found.json() for found in kit.published("out")] == [1, 2, 2]


def test_members_share_the_partitions(relay):
    with Kit(relay, members=2) as kit:
        kit.run_for(1)
        for number in range(8):
            kit.publish("in", number)
        kit.run_until_idle()
        assert sorted(found.member for found in kit.tries) == ["app-1"] * 4 + ["app-2"] * 4


def test_a_message_over_the_size_limit_is_refused(relay):
    with Kit(relay) as kit, pytest.raises(TooLarge):

        async def publish():
            await relay.publish("out", b"x" * 2**21)

        kit.run(publish())


def test_mistakes_are_named(relay):
    with pytest.raises(ConfigError, match=r"as in Kit\(app\)"):
        Kit("module:app")
    with pytest.raises(RuntimeError, match="only in a plain handler"):
        block_on(asyncio.sleep(1))
    with Kit(relay) as kit:
        with pytest.raises(ConfigError, match="Close the other Kit"):
            Kit(relay)
        with pytest.raises(ConfigError, match="The destination"):
            kit.publish({"id": 1}, "in")
        with pytest.raises(ConfigError, match="No consumer reads 'inn'"):
            kit.fail(KeyError, source="inn")
        with pytest.raises(TypeError, match="Unknown argument 'time'"):
            kit.fail(KeyError, time=2)
        with pytest.raises(TypeError, match="an exception"):
            kit.fail("boom")


class NeedsStatus(Exception):
    def __init__(self, status):
        super().__init__(status)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("error", "when", "mistake"),
    [(ValueError, lambda tried: tried.atempt < 3, "atempt"), (NeedsStatus, None, "status"), (str, None, "exception")],
)
def test_a_mistake_in_a_fault_fails_the_test_and_not_the_handler(app, redrive_kit, plain, error, when, mistake):
    async def waiting(number: int): ...

    def blocking(number: int): ...

    app.consumer("in")(blocking if plain else waiting)
    kit = redrive_kit(app)
    kit.publish("in", 1)
    kit.fail(error, when=when)
    with pytest.raises((AttributeError, TypeError), match=mistake):
        kit.run_until_idle()
    assert not kit.dead_letters()


def test_a_member_can_be_disconnected_before_it_has_joined(relay, redrive_kit):
    kit = redrive_kit(relay)
    kit.publish("in", 1)
    kit.members[0].disconnect(50)
    kit.run_until_idle()
    assert 50 <= kit.tries[0].at < 52


def test_a_restart_brings_back_a_member_that_has_just_been_killed(relay, redrive_kit):
    kit = redrive_kit(relay, members=2)
    kit.members[0].kill()
    kit.run_for(5)
    kit.members[0].kill()
    kit.restart()
    kit.run_for(5)
    assert len(kit.members) == 2


def test_a_value_in_the_destinations_place_is_neither_obeyed_nor_quoted(relay):
    with Kit(relay) as kit:
        for value in {"card": "secret"}, SimpleNamespace(name="secret"):
            with pytest.raises(ConfigError, match="It comes before the value") as raised:
                kit.publish(value, "in")
            assert "secret" not in str(raised.value)


def test_the_lots_are_not_read_for_each_key_that_comes_back(app, monkeypatch):
    @app.consumer("in", policy=STRICT)
    async def handler(number: int):
        await asyncio.sleep(number)

    with Kit(app) as kit:
        for key in range(50):
            kit.publish("in", 0, key=str(key))
            kit.publish("in", key, key=str(key))
        with kit.fail(KeyError):
            kit.run_until_idle()
        kit.replay()
        readings, read = [], kit.server.parking
        monkeypatch.setattr(kit.server, "parking", lambda found: readings.append(found) or read(found))
        kit.run_until_idle()
        assert sum(tried.outcome == "succeeded" for tried in kit.tries) == 100
        assert len(readings) < 10
