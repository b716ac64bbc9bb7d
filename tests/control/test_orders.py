import asyncio
import os
import socket
from pathlib import Path

import pytest

from redrive import Backoff, ConfigError, Pause, Policy, Retry, Rule, Unavailable
from redrive.control.discovery import SocketName, tag
from redrive.control.fleet import Fleet
from redrive.control.overview import view_consumers
from redrive.control.protocol import Request
from redrive.deadletters import DeadLetters
from tests.control.support import Shop, order
from tests.scenarios.waiting import until


async def view(url):
    return view_consumers((), (await Fleet("billing", url).ask(Request("state"))).answers, {})[0]


async def test_a_pause_holds_messages_and_shows_in_readiness_and_the_log(url, caplog):
    shop = Shop()
    async with shop.app.running(url) as runtime:
        assert (await order(url, "pause", reason="migration")).done == ["orders.billing is paused"]
        await shop.send(b"1", b"2", key="a")
        await until(lambda: runtime.engines[0].look_ahead.count == 2)
        assert (await view(url)).state == "paused"
        assert shop.handled == []
        assert runtime.not_ready() == ["orders.billing is paused by ann: migration"]
        await order(url, "resume")
        await runtime.until_idle()
        assert shop.handled == [b"1", b"2"] and runtime.not_ready() == []
    assert {"orders.billing is paused by ann: migration", "orders.billing is resumed by ann"} <= set(caplog.messages)


async def test_a_pause_neither_holds_up_a_shutdown_nor_survives_it(url):
    shop = Shop()
    async with shop.app.running(url) as runtime:
        await order(url, "pause")
        await shop.send(b"1")
        await until(lambda: runtime.engines[0].look_ahead.count or shop.handled)
    assert shop.handled == []
    async with shop.app.running(url) as runtime:
        await runtime.until_idle()
    assert shop.handled == [b"1"]


async def test_a_pause_of_some_processes_says_so(url):
    async with Shop().app.running(url):
        await order(url, "pause")
        async with Shop().app.running(url):
            found = await view(url)
    assert (found.state, found.processes_in_state, found.processes) == ("paused", 1, 2)


async def test_retry_now_skips_the_backoff_and_keeps_the_keys_order(url):
    shop = Shop()
    shop.errors = {b"1": ValueError("no"), b"other": ValueError("no")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2", key="a")
        await until(lambda: [held.queued_behind for held in runtime.held()] == [1])
        await shop.send(b"other", key="b")
        await until(lambda: len(runtime.held()) == 2)
        shop.errors = {}
        first, other = (await view(url)).held
        assert not (await order(url, "retry_now", ids=[first.id])).failed
        await until(lambda: len(shop.handled) == 2)
        assert shop.handled == [b"1", b"2"]
        assert [held.id for held in (await view(url)).held] == [other.id]
        assert "is not held now" in (await order(url, "retry_now", ids=[first.id])).failed[0]


async def test_retry_now_does_not_wait_for_the_next_probe(url):
    shop = Shop(Policy(Rule(Unavailable, Pause(Backoff(3600), after=1), Retry(5, 0.01))))
    shop.errors = {b"1": Unavailable("down")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1")
        await until(runtime.not_ready)
        probing = await view(url)
        assert (probing.state, probing.reason) == ("probing", "Unavailable: down")
        assert probing.next_probe_in > 60 and probing.paused_for > 0
        shop.errors = {}
        await order(url, "retry_now")
        await until(lambda: shop.handled)
        assert (await view(url)).state == "running"


async def test_dead_letter_now_frees_the_key_and_keeps_the_cause(url):
    shop = Shop()
    shop.errors = {b"1": ValueError("no such account")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2", key="a")
        await until(runtime.held)
        assert (await order(url, "dead_letter_now")).done == []
        await order(url, "dead_letter_now", ids=[(await view(url)).held[0].id])
        await runtime.until_idle()
        ((_, letter),) = [
            it async for batch in DeadLetters(runtime.broker, shop.app.consumers).browse() for it in batch
        ]
    assert shop.handled == [b"2"]
    assert (letter.body, letter.failure.error_message) == (b"1", "no such account")
    assert "by ann" in letter.failure.traceback


async def test_a_running_message_is_not_dead_lettered(url):
    shop, release, tries = Shop(), asyncio.Event(), []

    @shop.app.consumer("slow", policy=Policy(Rule(Exception, Retry(1, 0))))
    async def slow(body: bytes):
        tries.append(body)
        assert len(tries) == 2
        await release.wait()

    async with shop.app.running(url) as runtime:
        await shop.app.publish("slow", b"1")
        await until(lambda: len(tries) == 2)
        (answer,) = (await Fleet("billing", url).ask(Request("state"))).answers
        outcome = await order(url, "dead_letter_now", ids=[answer.consumers[1].held[0].id])
        release.set()
        await runtime.until_idle()
    assert not outcome.done and "is running" in outcome.failed[0]
    assert runtime.engines[1].status.snapshot(runtime.tally, "").settled["succeeded"] == 1


async def test_an_order_reaches_only_the_processes_of_its_broker(url, tmp_path):
    async with Shop().app.running(url) as ours, Shop().app.running(f"sqlite:///{tmp_path}/other.db") as theirs:
        with pytest.raises(ConfigError, match="more than one broker"):
            await order(None, "pause")
        await order(f"{url}?lease=5", "pause")
        assert ours.not_ready() and not theirs.not_ready()
        assert "another broker URL" in await Fleet("billing", "sqlite:///third.db").why_none()


async def test_a_killed_processs_socket_is_cleared_away(runtime_folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(SocketName(tag("billing"), "0", "1", "2").path))
    gathered = await Fleet("billing", None).ask(Request("state"))
    assert (gathered.answers, gathered.silent, os.listdir(runtime_folder)) == ([], [], [])


async def test_a_folder_that_others_can_enter_gets_no_socket_and_the_app_still_runs(url, runtime_folder, caplog):
    Path(runtime_folder).chmod(0o755)
    async with Shop().app.running(url) as runtime:
        assert runtime.not_ready() == [] and os.listdir(runtime_folder) == []
    assert "yours alone" in caplog.text
