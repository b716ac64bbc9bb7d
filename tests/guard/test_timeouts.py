import asyncio
import contextvars
import subprocess
import sys
import threading
from unittest.mock import patch

import pytest
import uvloop

from redrive import GuardError, TimedOut
from redrive.guard import Breaker, BulkheadFull, Guard


async def timed(awaitable, start=0):
    await asyncio.sleep(start)
    try:
        await awaitable
    except TimedOut:
        return "timeout", round(asyncio.get_running_loop().time(), 2)
    return "ok", round(asyncio.get_running_loop().time(), 2)


def test_each_call_has_its_own_deadline(virtually):
    sleep = Guard("users", timeout=10)(asyncio.sleep)

    async def main():
        return await asyncio.gather(timed(sleep(1)), timed(sleep(99), 2), timed(sleep(9), 5), timed(sleep(99), 6))

    assert virtually(main()) == [("ok", 1), ("timeout", 12), ("ok", 14), ("timeout", 16)]


def test_a_new_time_out_applies_to_the_next_call_only(virtually):
    guard = Guard("users", timeout=10)
    sleep = guard(asyncio.sleep)

    async def main():
        asyncio.get_running_loop().call_later(1, lambda: guard.configure(timeout=2))
        return await asyncio.gather(timed(sleep(99)), timed(sleep(99), 3))

    assert virtually(main()) == [("timeout", 10), ("timeout", 5)]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_time_out_is_a_guard_error_and_leaves_the_task_usable(run):
    async def main():
        with pytest.raises(GuardError, match="timed out after 10 ms") as raised:
            await Guard("users", timeout=0.01)(asyncio.sleep)(99)
        assert isinstance(raised.value, TimedOut)
        assert (raised.value.reason, asyncio.current_task().cancelling()) == ("timeout", 0)
        await asyncio.sleep(0)

    run(main())


async def test_calls_share_one_timer():
    loop, sleep = asyncio.get_running_loop(), Guard("users", timeout=999)(asyncio.sleep)
    with patch.object(loop, "call_later", wraps=loop.call_later) as call_later:
        for _ in range(100):
            await sleep(0)
    assert call_later.call_count == 1


@pytest.mark.parametrize(("outer", "inner", "blamed"), [(1, 2, "outer"), (2, 1, "inner"), (1, 1, "outer")])
def test_of_nested_guards_the_one_that_ran_out_is_blamed(virtually, outer, inner, blamed):
    sleep = Guard("outer", timeout=outer)(Guard("inner", timeout=inner)(asyncio.sleep))
    with pytest.raises(GuardError) as raised:
        virtually(sleep(9))
    timeout = raised.value.__cause__ or raised.value
    assert (timeout.reason, timeout.guard) == ("timeout", blamed)


def test_a_result_that_comes_after_the_time_out_is_dropped(virtually):
    @Guard("users", timeout=1)
    async def stubborn():
        try:
            await asyncio.sleep(9)
        except asyncio.CancelledError:
            return "late"

    with pytest.raises(TimedOut):
        virtually(stubborn())


@pytest.mark.parametrize("cancel_at", [1, 5.5])
def test_cancellation_is_never_a_failure_even_as_the_call_times_out(virtually, cancel_at):
    guard = Guard("users", timeout=5, concurrency=1, breaker=Breaker(minimum_calls=1), fallback=lambda failure: 1)

    @guard
    async def slow_to_stop():
        try:
            await asyncio.sleep(99)
        finally:
            await asyncio.sleep(1)

    async def main():
        task = asyncio.create_task(slow_to_stop())
        await asyncio.sleep(cancel_at)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert virtually(main())
    assert (guard.snapshot().state, guard.snapshot().running) == ("closed", 0)


def test_a_sync_time_out_frees_the_caller_and_the_work_keeps_its_slot(eventually):
    guard, finish = Guard("users", timeout=0.02, concurrency=1), threading.Event()
    wait = guard(finish.wait)
    with pytest.raises(TimedOut):
        wait()
    with pytest.raises(BulkheadFull):
        wait()
    finish.set()
    eventually(lambda: guard.snapshot().running == 0)
    guard.configure(timeout=30)
    assert wait()


def test_a_sync_call_sees_its_callers_context():
    trace = contextvars.ContextVar("trace")
    trace.set("abc")
    assert Guard("users", timeout=30)(lambda: trace.get())() == "abc"


def test_a_sync_call_that_hangs_does_not_keep_the_process_alive():
    code = "import time, redrive.guard as g; print(g.Guard('g', timeout=.01, fallback=repr)(time.sleep)(999))"
    assert (
        "timed out" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout
    )
