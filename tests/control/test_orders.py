import asyncio
import os
import socket
import time

import pytest

from redrive import Backoff, ConfigError, Pause, Policy, Retry, Rule, Unavailable
from redrive.clock import Clock
from redrive.control import Endpoints, logs
from redrive.control.protocol import Request
from redrive.deadletters import DeadLetters
from tests.control.support import Shop, fleet_at, order, samples, view
from tests.scenarios.waiting import until

pytestmark = pytest.mark.usefixtures("quick_heartbeats")


async def test_a_pause_holds_messages_and_shows_in_status_and_the_log(url, caplog):
    shop = Shop()
    async with shop.app.running(url) as runtime:
        assert (await order(url, "pause", reason="migration")).done == ["orders.billing is paused"]
        await shop.send(b"1", b"2", key="a")
        await until(lambda: runtime.engines[0].look_ahead.count == 2)
        assert (await view(url)).state == "paused"
        assert shop.handled == []
        assert runtime.not_ready() == []
        await order(url, "resume")
        await runtime.until_idle()
        assert shop.handled == [b"1", b"2"] and runtime.not_ready() == []
    assert {"orders.billing is paused by ann: migration", "orders.billing is resumed by ann"} <= set(caplog.messages)


async def test_a_pause_does_not_hold_up_a_shutdown_and_holds_a_later_process(url):
    shop = Shop()
    async with shop.app.running(url) as runtime:
        await order(url, "pause", reason="migration")
        await shop.send(b"1")
        await until(lambda: runtime.engines[0].look_ahead.count or shop.handled)
    async with shop.app.running(url) as runtime:
        await until(lambda: runtime.engines[0].look_ahead.count or shop.handled)
        assert (await view(url)).reason == "Paused by ann: migration"
        assert shop.handled == [] and runtime.not_ready() == []
        await order(url, "resume")
        await runtime.until_idle()
    assert shop.handled == [b"1"]


async def test_a_pauses_length_counts_from_the_order_through_a_restart(url):
    shop = Shop()
    async with shop.app.running(url) as runtime:
        await view(url)
        an_hour_old = logs.Order("id", time.time() - 3600, Request("pause"))
        await runtime.broker.store.append(
            logs.AppLogs.of("billing", shop.app.consumers).control, logs.encode(an_hour_old)
        )
        # A process that hears the order as it is given does not trust the operator's clock.
        assert (await view(url, lambda found: found.state == "paused")).paused_for < 3600
    async with shop.app.running(url):
        text = (await Endpoints(shop.app).metrics()).body.decode()
    assert samples(text, "redrive_pause_seconds", cause="operator")[0] >= 3600
    assert samples(text, "redrive_paused_seconds_total", cause="operator")[0] < 3600


async def test_a_later_process_does_not_run_an_old_order(url, monkeypatch):
    async with Shop().app.running(url):
        await order(url, "retry_now")
    shop, carried_out = Shop(), []
    runtime = shop.app.running(url)
    carry_out = shop.app.agent.carry_out
    monkeypatch.setattr(shop.app.agent, "carry_out", lambda it: carried_out.append(it.action) or carry_out(it))
    async with runtime:
        await order(url, "dead_letter_now", ids=["new"])
    assert carried_out == ["dead_letter_now"]


async def test_an_order_names_the_process_that_does_not_answer(url, monkeypatch):
    monkeypatch.setattr("redrive.control.fleet.ANSWER_TIMEOUT", 0.2)
    shop = Shop()
    async with shop.app.running(url):
        monkeypatch.setattr(shop.app.agent, "carry_out", lambda _: asyncio.Event().wait())
        (failure,) = (await order(url, "retry_now")).failed
    assert failure == f"Process {os.getpid()} on {socket.gethostname()} has not answered."


async def test_retry_now_skips_the_backoff_and_keeps_the_keys_order(url):
    shop = Shop()
    shop.errors = {b"1": ValueError("no"), b"other": ValueError("no")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2", key="a")
        await until(lambda: [held.queued_behind for held in runtime.held()] == [1])
        await shop.send(b"other", key="b")
        await until(lambda: len(runtime.held()) == 2)
        shop.errors = {}
        first, other = (await view(url, lambda found: found.held_count == 2)).held
        assert not (await order(url, "retry_now", ids=[first.id])).failed
        await until(lambda: len(shop.handled) == 2)
        assert shop.handled == [b"1", b"2"]
        await view(url, lambda found: [held.id for held in found.held] == [other.id])
        assert "is not held now" in (await order(url, "retry_now", ids=[first.id])).failed[0]


async def test_retry_now_does_not_wait_for_the_next_probe(url):
    shop = Shop(Policy(Rule(Unavailable, Pause(Backoff(3600), after=1), Retry(5, 0.01))))
    shop.errors = {b"1": Unavailable("down")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1")
        await until(runtime.problems)
        probing = await view(url, lambda found: found.state == "probing")
        assert (probing.state, probing.reason) == ("probing", "Unavailable: down")
        assert probing.next_probe_in > 60 and probing.paused_for > 0
        shop.errors = {}
        await order(url, "retry_now")
        await until(lambda: shop.handled)
        await view(url, lambda found: found.state == "running")


async def test_dead_letter_now_frees_the_key_and_keeps_the_cause(url):
    shop = Shop()
    shop.errors = {b"1": ValueError("no such account")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2", key="a")
        await until(runtime.held)
        assert (await order(url, "dead_letter_now")).done == []
        await order(url, "dead_letter_now", ids=[(await view(url, lambda found: found.held)).held[0].id])
        await runtime.until_idle()
        ((_, letter),) = [
            it async for batch in DeadLetters(runtime.broker, shop.app.consumers).browse() for it in batch
        ]
        trail = [entry.action async for entry in DeadLetters(runtime.broker, shop.app.consumers).audit()]
    assert [(action.verb, len(action.ids)) for action in trail] == [("dead_letter_now", 1)]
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
        answer = shop.app.agent.report()
        outcome = await order(url, "dead_letter_now", ids=[answer.consumers[1].held[0].id])
        release.set()
        await runtime.until_idle()
    assert not outcome.done and "is running" in outcome.failed[0]
    assert runtime.engines[1].status.snapshot(runtime.tally, "").settled["succeeded"] == 1


async def test_an_order_to_a_broker_that_the_app_has_never_used_is_refused(url):
    async with (
        Shop().app.runtime_on(lambda health: Shop().app.broker(url, None, health), Clock()),
        fleet_at(url) as fleet,
    ):
        with pytest.raises(ConfigError, match="Check --broker and --state"):
            await fleet.order(Request("pause"))
