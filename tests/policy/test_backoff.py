from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive import Backoff, ConfigError, Retry


def test_each_wait_is_factor_times_the_last():
    backoff = Backoff(0.1, factor=1.2)
    assert [backoff.delay(number) for number in (1, 2, 3)] == pytest.approx([0.1, 0.12, 0.144])


def test_durations_may_be_timedeltas():
    assert Backoff(timedelta(seconds=2), max=timedelta(minutes=1)) == Backoff(2, max=60)


def test_a_bare_duration_is_a_fixed_wait():
    backoff = Retry(3, 1.5).backoff
    assert {backoff.jittered(number, 0.9) for number in (1, 2, 3)} == {1.5}


def test_zero_means_zero_at_any_try():
    assert Backoff(0).jittered(10**6, 0.5) == 0


def test_absurd_try_numbers_give_a_finite_wait():
    assert Backoff(1, max=30).delay(10**9) == 30
    assert Backoff(1).delay(10**9) == timedelta(days=365).total_seconds()


def test_jitter_lives_on_at_the_cap():
    backoff = Backoff(1, max=10)
    assert backoff.jittered(50, 0) < backoff.jittered(50, 1) == 10


@given(
    initial=st.floats(0, 100),
    factor=st.floats(1, 10),
    room=st.floats(0, 1000),
    jitter=st.floats(0, 1),
    number=st.integers(1, 5000),
    chance=st.floats(0, 1),
)
def test_no_wait_is_under_initial_or_over_max(initial, factor, room, jitter, number, chance):
    wait = Backoff(initial, factor=factor, max=initial + room, jitter=jitter).jittered(number, chance)
    assert initial - 1e-9 <= wait <= initial + room + 1e-9


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (lambda: Backoff(-1), "initial"),
        (lambda: Backoff("1s"), "initial"),
        (lambda: Backoff(float("nan")), "initial"),
        (lambda: Backoff(1, factor=0.5), "factor"),
        (lambda: Backoff(1, jitter=2), "jitter"),
        (lambda: Backoff(10, max=1), "max"),
    ],
)
def test_a_bad_setting_is_named(build, names):
    with pytest.raises(ConfigError, match=names):
        build()
