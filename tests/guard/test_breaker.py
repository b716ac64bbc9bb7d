import asyncio
from contextlib import suppress
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redrive import CircuitOpen, GuardError
from redrive.clock import Clock
from redrive.guard import Breaker, Guard


def call(guard, *outcomes):
    """Returns how many of the calls were made."""
    function = Mock(side_effect=[None if good else OSError() for good in outcomes])
    for _ in outcomes:
        with suppress(GuardError):
            guard(function)()
    return function.call_count


def test_the_defaults_are_hystrixs(hand, caplog):
    guard = Guard("users", breaker=Breaker(), clock=hand.clock)
    assert call(guard, *[False] * 10, *[True] * 15) == 20
    hand.time = 4
    with pytest.raises(CircuitOpen) as raised:
        guard(Mock())()
    assert (raised.value.reason, raised.value.retry_after) == ("circuit_open", 1)
    hand.time = 5
    assert call(guard, False, True) == 1
    hand.time = 10
    assert call(guard, True, False, False) == 3
    assert caplog.messages == [
        "The circuit of guard 'users' opened: 10 of 20 calls failed",
        "The circuit of guard 'users' closed",
    ]


def test_a_rate_is_not_rounded_down():
    guard = Guard("users", breaker=Breaker(last_calls=100, minimum_calls=100, failure_rate=0.29))
    call(guard, *[True] * 71, *[False] * 29)
    assert guard.snapshot().state == "open"


def test_forcing_open_beats_forcing_closed_and_counting_goes_on():
    guard = Guard("users", breaker=Breaker(force_open=True, force_closed=True))
    assert call(guard, True) == 0
    guard.configure(breaker=Breaker(force_closed=True, window=999))
    assert call(guard, *[False] * 30) == 30
    guard.configure(breaker=Breaker(window=999, open_for=999))
    assert call(guard, False, False) == 1


def test_a_change_of_settings_does_not_close_the_circuit():
    guard = Guard("users", breaker=Breaker(minimum_calls=1, open_for=999))
    call(guard, False)
    guard.configure(timeout=3, breaker=Breaker(minimum_calls=5, window=3, open_for=999))
    assert call(guard, True) == 0


def opened(**options):
    guard = Guard("users", breaker=Breaker(minimum_calls=1), **options)

    @guard
    async def get(seconds=0, error=None):
        await asyncio.sleep(seconds)
        if error:
            raise error

    async def trip():
        with pytest.raises(GuardError):
            await get(error=OSError())
        assert guard.snapshot().state == "open"

    return guard, get, trip


@pytest.mark.parametrize("ending", ["cancelled", "passthrough", "hangs"])
def test_a_probe_that_gives_no_answer_does_not_stick_the_breaker(virtually, ending):
    guard, get, trip = opened(passthrough=KeyError)

    async def main():
        await trip()
        await asyncio.sleep(5.1)
        probe = asyncio.create_task(get(2, KeyError()) if ending == "passthrough" else get(999))
        await asyncio.sleep(1)
        with pytest.raises(CircuitOpen):
            await get()
        if ending == "cancelled":
            probe.cancel()
        await asyncio.wait([probe], timeout=5)
        await get()
        probe.cancel()
        await asyncio.gather(probe, return_exceptions=True)

    virtually(main())
    assert guard.snapshot().state == "closed"


def test_a_slow_success_from_before_the_circuit_opened_does_not_close_it(virtually):
    guard, get, trip = opened()

    async def main():
        slow = asyncio.create_task(get(6))
        await asyncio.sleep(0)
        await trip()
        await asyncio.sleep(5.1)
        probe = asyncio.create_task(get(3, OSError()))
        await slow
        assert guard.snapshot().state == "half_open"
        await asyncio.gather(probe, return_exceptions=True)

    virtually(main())
    assert guard.snapshot().state == "open"


def test_a_circuit_does_not_stay_open_from_an_earlier_virtual_time(virtually):
    guard, get, trip = opened()

    async def much_later():
        await get()
        await asyncio.sleep(9999)
        await trip()

    virtually(much_later())
    virtually(get())
    assert guard.snapshot().state == "closed"


class Model:
    """A breaker written the plain way: it keeps every result and counts them again each time."""

    def __init__(self, breaker):
        self.breaker, self.state, self.results, self.opened = breaker, "closed", [], None

    def admits(self, now):
        if self.state == "open" and now - self.opened >= self.breaker.open_for:
            self.state, self.results = "half_open", []
        return self.state != "open"

    def record(self, now, failed, took):
        breaker = self.breaker
        self.results.append((now, failed, breaker.slow_after is not None and took > breaker.slow_after))
        if self.state == "half_open":
            recent, needed = self.results, breaker.trials
        elif breaker.last_calls:
            recent, needed = self.results[-breaker.last_calls :], min(breaker.minimum_calls, breaker.last_calls)
        else:
            recent, needed = [one for one in self.results if now - one[0] < breaker.window], breaker.minimum_calls
        if len(recent) < needed:
            return
        failures, slow = (sum(one[column] for one in recent) / len(recent) for column in (1, 2))
        if failures >= breaker.failure_rate or slow >= breaker.slow_rate:
            self.state, self.opened = "open", now
        elif self.state == "half_open":
            self.state, self.results = "closed", []


rates = st.sampled_from([0.25, 0.5, 0.75, 1])
breakers = st.builds(
    Breaker,
    failure_rate=rates,
    minimum_calls=st.integers(1, 6),
    window=st.integers(1, 20),
    last_calls=st.none() | st.integers(1, 8),
    open_for=st.integers(1, 6),
    trials=st.integers(1, 4),
    slow_after=st.none() | st.just(1),
    slow_rate=rates,
)
calls = st.tuples(st.integers(0, 4), st.integers(0, 2), st.sampled_from([None, OSError, KeyError]))


@settings(max_examples=200)
@given(breakers, st.lists(calls, min_size=15, max_size=50))
def test_the_breaker_agrees_with_a_simple_model(breaker, calls):
    now, model = 0, Model(breaker)
    guard = Guard("users", breaker=breaker, passthrough=KeyError, clock=Clock(now=lambda: now))
    made = []

    @guard
    def dependency(took, error):
        nonlocal now
        now += took
        made.append(True)
        if error:
            raise error

    for gap, took, error in calls:
        now += gap
        made.clear()
        admitted = model.admits(now)
        with suppress(GuardError, KeyError):
            dependency(took, error)
        if admitted and error is not KeyError:
            model.record(now, error is OSError, took)
        assert (bool(made), guard.snapshot().state) == (admitted, model.state)
