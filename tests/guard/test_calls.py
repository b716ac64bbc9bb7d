"""What a caller gets: results, errors, retries and fallbacks."""

import asyncio
import gc
import logging
import math
import pickle
import weakref
from contextlib import suppress
from unittest.mock import Mock

import pytest

from redrive import Backoff, BadMessage, CircuitOpen, ConfigError, GuardError, Retry, Skip, Status, Unavailable
from redrive.guard import Breaker, Bulkhead, Guard, live_guards


class HttpError(Exception):
    def __init__(self, status, **headers):
        self.status, self.headers = status, {name.replace("_", "-"): value for name, value in headers.items()}


def counts(guard):
    return {name: count for name, count in guard.snapshot().counts.items() if count}


def test_a_success_passes_through_every_part(through):
    guard = Guard("users", timeout=30, concurrency=1, rate=10, breaker=Breaker(), retry=Retry(1))
    assert [through(guard, lambda: 7) for _ in range(3)] == [7, 7, 7]
    assert counts(guard) == {"success": 3}


def test_arguments_and_methods_work():
    class Client:
        @Guard("users", timeout=30)
        def get(self, id, *, deep):
            """Gets."""
            return self, id, deep

    client = Client()
    assert client.get(1, deep=True) == (client, 1, True)
    assert Client.get.__doc__ == "Gets."


@pytest.mark.parametrize("timeout", [None, 30])
def test_an_error_names_the_guard_and_carries_its_cause(through, timeout):
    cause = ValueError("bad reply from https://me:secret@host/path?token=secret")
    with pytest.raises(GuardError) as raised:
        through(Guard("users", timeout=timeout), Mock(side_effect=cause))
    assert (raised.value.guard, raised.value.reason, raised.value.__cause__) == ("users", "error", cause)
    assert "ValueError: bad reply" in str(raised.value)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("error", [HttpError(404), BadMessage(), Skip()])
def test_passthrough_errors_skip_the_fallback_the_retry_and_the_breaker(through, error):
    breaker = Breaker(minimum_calls=1)
    guard = Guard("users", passthrough=Status(404), breaker=breaker, retry=Retry(3, 0), retry_on=Exception)
    with pytest.raises(type(error)) as raised:
        through(guard.with_fallback(lambda failure: "guest"), Mock(side_effect=error))
    assert raised.value is error
    assert (counts(guard), guard.snapshot().state) == ({"passthrough": 1}, "closed")


def test_each_caller_brings_its_own_fallback_which_is_told_why(through):
    guard = Guard("users", breaker=Breaker(minimum_calls=2, open_for=999), fallback=lambda failure: "default")
    broken, why = Mock(side_effect=OSError()), guard.with_fallback(lambda failure: failure.reason)
    assert [through(decorator, broken) for decorator in (guard, why, why)] == ["default", "error", "circuit_open"]
    assert broken.call_count == 2


async def test_a_fallback_may_be_async():
    async def guest(failure):
        return "guest"

    @Guard("users").with_fallback(guest)
    async def get():
        raise OSError

    assert await get() == "guest"


def test_a_fallback_can_be_turned_off(through):
    with pytest.raises(GuardError):
        through(Guard("users", fallback=lambda failure: 1, fallback_enabled=False), Mock(side_effect=OSError()))


def test_a_failing_fallback_raises_its_own_error_with_the_failure_as_context(through, caplog):
    with pytest.raises(KeyError) as raised:
        through(Guard("users", fallback=lambda failure: {}["guest"]), Mock(side_effect=OSError()))
    assert raised.value.__context__.guard == "users"
    assert "The fallback of guard 'users' raised KeyError" in caplog.text


def test_fallbacks_are_logged_without_flooding(hand, caplog):
    broken = Guard("users", clock=hand.clock, fallback=lambda failure: None)(Mock(side_effect=OSError("no route")))
    for hand.time in [0] * 500 + [11]:
        broken()
    line = "Using the fallback: the call through guard 'users' failed with OSError: no route"
    assert caplog.messages == [line, f"{line} (and 499 like it since the last such line)"]


def test_retries_end_in_one_log_line(through, caplog):
    caplog.set_level(logging.INFO, "redrive")
    guard = Guard("users", retry=Retry(3, 0))
    assert through(guard, Mock(side_effect=[ConnectionError(), HttpError(503), "ok"])) == "ok"
    with pytest.raises(GuardError):
        through(guard, down := Mock(side_effect=ConnectionError()))
    assert down.call_count == 4
    first, second = caplog.messages
    assert "succeeded after 3 tries" in first
    assert second.startswith("Gave up after 4 tries")


@pytest.mark.parametrize(("options", "calls"), [({}, 1), ({"retry_on": (KeyError, ValueError)}, 3)])
def test_only_what_retry_on_names_is_retried(through, options, calls):
    with pytest.raises(GuardError):
        through(Guard("users", retry=Retry(2, 0), **options), wrong := Mock(side_effect=ValueError()))
    assert wrong.call_count == calls


def test_retries_follow_the_backoff_and_retry_after(virtually):
    errors, times = [Unavailable(), Unavailable(), HttpError(429, Retry_After="30"), Unavailable(retry_after=999)], []

    @Guard("users", retry=Retry(9, Backoff(1, jitter=0)))
    async def get():
        times.append(asyncio.get_running_loop().time())
        raise errors.pop(0)

    with pytest.raises(GuardError):  # Nobody should be kept waiting for 999 s.
        virtually(get())
    assert times == pytest.approx([0, 1, 3, 33], abs=0.01)


def test_giving_up_is_logged_without_flooding(hand, caplog):
    down = Guard("users", clock=hand.clock, retry=Retry(1, 0))(Mock(side_effect=ConnectionError()))
    for hand.time in [0] * 50 + [11]:
        with pytest.raises(GuardError):
            down()
    line = "Gave up after 2 tries: the call through guard 'users' failed with ConnectionError"
    assert caplog.messages == [line, f"{line} (and 49 like it since the last such line)"]


def test_a_call_whose_retries_open_the_circuit_reports_its_real_failure(through):
    guard = Guard("users", retry=Retry(9, 0), retry_on=Exception, breaker=Breaker(minimum_calls=3, open_for=999))
    with pytest.raises(GuardError) as raised:
        through(guard, down := Mock(side_effect=ConnectionError()))
    assert (down.call_count, raised.value.reason) == (3, "error")


def test_a_call_whose_retries_open_an_inner_guards_circuit_reports_its_real_failure(through):
    outer, inner = Guard("outer", retry=Retry(9, 0)), Guard("inner", breaker=Breaker(minimum_calls=3, open_for=999))
    with pytest.raises(GuardError) as raised:
        through(outer, inner(down := Mock(side_effect=ConnectionError())))
    assert (down.call_count, raised.value.__cause__.reason) == (3, "error")


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_refused_call_leaves_nothing_for_the_garbage_collector(kind):
    call = Guard("users", breaker=Breaker(force_open=True))(print if kind == "sync" else asyncio.sleep)
    argument = set()
    left = weakref.ref(argument)
    gc.disable()
    try:
        with suppress(CircuitOpen):
            await call(argument)
        del argument
        assert left() is None
    finally:
        gc.enable()


def test_an_inner_guards_refusal_does_not_count_against_the_outer(through):
    outer, inner = Guard("outer", breaker=Breaker(minimum_calls=1)), Guard("inner", breaker=Breaker(force_open=True))
    with pytest.raises(GuardError) as raised:
        through(outer, inner(Mock()))
    assert isinstance(raised.value.__cause__, CircuitOpen)
    assert outer.snapshot().state == "closed"


def test_a_failure_can_be_sent_to_another_process():
    with pytest.raises(CircuitOpen) as raised:
        Guard("users", breaker=Breaker(force_open=True))(Mock())()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.guard, copy.retry_after) == (CircuitOpen, str(raised.value), "users", 1)


def test_a_result_is_returned_without_being_asked_anything(through):
    class Record(dict):
        __getattr__ = dict.__getitem__

    assert through(Guard("users"), lambda: Record(id=7)).id == 7


def test_a_plain_function_that_returns_a_coroutine_is_refused():
    with pytest.raises(ConfigError, match="async def"):
        Guard("users")(lambda: asyncio.sleep(0))()


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda: Guard(print), "needs the name"),
        (lambda: Guard("g", timout=1), "no setting 'timout'"),
        (lambda: Guard("g", timeout="2"), "Guard 'g': timeout must be"),
        (lambda: Guard("g", concurrency=0), "concurrency must be"),
        (lambda: Guard("g", queue=5), "needs a concurrency"),
        (lambda: Guard("g", concurrency=Bulkhead(2), queue=5), "to its Bulkhead"),
        (lambda: Guard("g", rate=0), "above zero"),
        (lambda: Guard("g", retry=3), "Retry"),
        (lambda: Guard("g", breaker=Breaker), "Breaker"),
        (lambda: Guard("g", passthrough=404), "Status"),
        (lambda: Breaker(failure_rate=50), "0.5 for 50%"),
        (lambda: Guard("g", fallback=[]), "one argument"),
        (lambda: Guard("g").with_fallback(lambda: 1), "one argument"),
        (lambda: Guard("g")(lambda: (yield)), "generators"),
        (lambda: Guard("g")(staticmethod(print)), "Put @staticmethod above"),
        (lambda: Guard("g")(classmethod(print)), "Put @classmethod above"),
        (lambda: Guard("g", fallback=asyncio.sleep)(print), "async fallback"),
    ],
)
def test_a_mistake_is_named_at_once(build, text):
    with pytest.raises(ConfigError, match=text):
        build()


def test_a_refused_change_leaves_the_settings_alone():
    guard = Guard("users", timeout=1)
    with pytest.raises(ConfigError):
        guard.configure(timeout=2, rate=-1)
    guard.configure(concurrency=3)
    assert guard.snapshot().settings.timeout == 1


def test_a_guard_is_listed_for_as_long_as_it_is_in_use():
    function = Guard("short-lived")(Mock())
    gc.collect()
    assert "short-lived" in [guard.name for guard in live_guards()]
    del function
    gc.collect()
    assert "short-lived" not in [guard.name for guard in live_guards()]


def test_a_snapshot_gives_the_worst_case():
    bounded = Guard("users", timeout=2, retry=Retry(3, Backoff(1, jitter=0))).snapshot()
    assert (bounded.most_tries, bounded.longest_wait, bounded.longest_call) == (4, 7, 15)
    assert Guard("users", timeout=2, retry=Retry(None)).snapshot().longest_call == math.inf
