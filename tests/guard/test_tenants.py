import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import Mock

import pytest

from redrive import CircuitOpen, ConfigError, GuardError
from redrive.guard import Breaker, BulkheadFull, CallTimedOut, Guard, Rate, RateLimited, live_guards, tenants


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(tenants, "MAX_RECENT", 10)
    monkeypatch.setattr(tenants, "MAX_RATE_LIMITED", 10)


def fail(guard):
    with pytest.raises(GuardError) as raised:
        guard(Mock(side_effect=OSError))()
    return raised.value


def crowd(guard, first=0):
    """Makes one call for each of many tenants, and returns how many of them are still in memory."""
    cores = weakref.WeakSet()
    for number in range(first, first + 200):
        guard.per(number)(int)()
        cores.add(guard.per(number)._core)
    return len(cores)


def test_one_tenants_circuit_and_rate_limit_refuse_no_other(hand, through):
    hooks = Guard("hooks", breaker=Breaker(minimum_calls=1), rate=1, clock=hand.clock)
    fail(hooks.per("a"))
    with pytest.raises(CircuitOpen):
        through(hooks.per("a"), int)
    assert through(hooks.per("b"), int) == through(hooks, int) == 0
    with pytest.raises(RateLimited):
        through(hooks.per("b"), int)
    hooks.reset()
    assert through(hooks.per("a"), int) == 0


def test_names_differ_and_hold_no_tenant(caplog):
    hooks = Guard("hooks", breaker=Breaker(minimum_calls=1))
    assert fail(hooks.per("acme")).guard == hooks.per(b"acme").name == "hooks[822b33ad87c148a0]"
    assert caplog.messages == ["The circuit of guard 'hooks[822b33ad87c148a0]' opened: 1 of 1 calls failed"]
    first, second = (hooks.per(url, label="Big\nCo").name for url in ("x", "\ud800"))
    assert first != second
    assert first.startswith("hooks[Big\\nCo ")


def test_tenants_follow_changed_settings_and_have_none_of_their_own(caplog):
    hooks = Guard("hooks", breaker=Breaker(), fallback=lambda failure: failure.reason)
    call = hooks.per("a")(int)
    hooks.configure(breaker=Breaker(force_open=True))
    assert call() == hooks.per("b")(int)() == "circuit_open"
    assert len(caplog.messages) == 2  # One line says that it is forced open, and one that the fallback is used.
    for misuse in (hooks.per("a").configure, lambda: hooks.per("a").per("b"), lambda: hooks.per(None)):
        with pytest.raises(ConfigError):
            misuse()


def test_tenants_are_counted_under_their_guard():
    hooks = Guard("counted", concurrency=1, breaker=Breaker(minimum_calls=1))
    fail(hooks.per("a"))
    assert hooks.per("b")(hooks.snapshot)().running == 1
    [seen] = [guard for guard in live_guards() if guard.name.startswith("counted")]
    assert (seen.counts["error"], seen.counts["success"], seen.open_tenants) == (1, 1, (hooks.per("a").name,))


@pytest.mark.parametrize(("rate", "kept"), [(None, 10), (Rate(1, per=3600), 20)])
def test_memory_is_bounded(small, rate, kept):
    assert crowd(Guard("hooks", breaker=Breaker(), concurrency=1, rate=rate)) == kept


def test_an_open_circuit_and_a_used_rate_limit_are_kept_until_they_run_out(small, hand):
    hooks = Guard("hooks", breaker=Breaker(minimum_calls=1), rate=1, clock=hand.clock)
    fail(hooks.per("down"))
    hooks.per("busy")(int)()
    crowd(hooks)
    assert (fail(hooks.per("down")).reason, fail(hooks.per("busy")).reason) == ("circuit_open", "rejected")
    hand.time = 66
    crowd(hooks, 200)
    gc.collect()  # The tracebacks of its failures still hold it.
    assert hooks.snapshot().open_tenants == ()


def test_a_call_in_progress_keeps_its_tenant_and_may_still_open_its_circuit(small, virtually):
    hooks = Guard("hooks", breaker=Breaker(minimum_calls=1), timeout=1)

    async def story():
        with suppress(CallTimedOut):
            asyncio.get_running_loop().call_soon(crowd, hooks)
            await hooks.per("slow")(asyncio.sleep)(5)

    virtually(story())
    crowd(hooks)
    assert hooks.snapshot().open_tenants == (hooks.per("slow").name,)


def test_a_thread_that_outlasts_its_time_out_keeps_its_tenants_slot(small):
    hooks, end = Guard("hooks", concurrency=1, timeout=0.01), threading.Event()
    with suppress(CallTimedOut):
        hooks.per("hung")(end.wait)()
    hooks.configure(timeout=None)
    try:
        crowd(hooks)
        assert isinstance(fail(hooks.per("hung")), BulkheadFull)
    finally:
        end.set()


def test_threads_share_each_tenants_limit():
    hooks = Guard("hooks", rate=Rate(1, per=3600), fallback=lambda failure: 0)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda number: hooks.per(number // 8)(int)(1), range(1600))) == 200
