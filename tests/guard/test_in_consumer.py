"""Guards under the real engine, in virtual time."""

import asyncio
from itertools import pairwise

import pytest

from redrive import App, DeadLetter, Policy, Retry, Rule
from redrive.guard import Breaker, Guard
from redrive.testing import Kit

NO_SECOND_CHANCE = Policy(Rule(Exception, DeadLetter()))


def consuming(call, **options):
    app = App("billing")

    @app.consumer("orders", **options)
    async def bill(number: int):
        await call(number)

    return app


def publish(kit, count, keys):
    for number in range(count):
        kit.publish("orders", number, key=str(number % keys))


def test_nothing_is_lost_as_a_breaker_opens_and_closes_ten_times_over_prefetched_messages():
    guard, done, down = Guard("payments", timeout=2, breaker=Breaker(minimum_calls=3, last_calls=4)), [], False

    @guard
    async def charge(number):
        await asyncio.sleep(0.1)
        if down:
            raise ConnectionError
        done.append(number)

    with Kit(consuming(charge, concurrency=4)) as kit:
        publish(kit, 200, keys=40)
        for _ in range(10):
            down = True
            kit.run_until(lambda: guard.snapshot().state == "open")
            refused = guard.snapshot().counts["circuit_open"]
            kit.run_for(60)
            assert guard.snapshot().counts["circuit_open"] - refused < 100  # Paused, with 200 messages at hand.
            down, before = False, len(done)
            kit.run_until(lambda before=before: len(done) >= before + 5)
            assert guard.snapshot().state == "closed"
        kit.run_until_idle()
        assert kit.dead_letters() == []
    assert sorted(done) == list(range(200))
    assert all(a < b for key in range(40) for a, b in pairwise(n for n in done if n % 40 == key))


@pytest.mark.parametrize("options", [{"rate": 50}, {"concurrency": 5}])
def test_refusals_cost_no_try_open_no_circuit_and_leave_no_capacity_idle(options):
    guard = Guard("payments", breaker=Breaker(), **options)

    @guard
    async def charge(number):
        await asyncio.sleep(0.1)

    with Kit(consuming(charge, policy=NO_SECOND_CHANCE)) as kit:
        publish(kit, 1000, keys=1000)
        kit.run_until_idle()
        assert kit.dead_letters() == []
        assert kit.now < 25  # Either limit allows 50 a second.
    counts = guard.snapshot().counts
    assert (counts["success"], counts["circuit_open"]) == (1000, 0)
    assert 0 < counts["rejected"] < 7000


def test_an_outage_behind_a_guard_costs_no_tries_while_other_messages_succeed():
    guard, down = Guard("payments"), True

    @guard
    async def charge():
        if down:
            raise ConnectionError

    async def bill(number):
        if number == 0:
            await charge()

    with Kit(consuming(bill)) as kit:
        kit.publish("orders", 0, key="pays")
        for number in range(1, 60):
            kit.publish("orders", number, key="free")
            kit.run_for(60)
        down = False
        kit.run_until_idle()
        assert (kit.dead_letters(), guard.snapshot().counts["success"]) == ([], 1)


def test_a_message_that_alone_fails_through_a_guard_is_dead_lettered(caplog):
    @Guard("payments", retry=Retry(1, 0))
    async def charge(number):
        if number == 0:
            raise ConnectionError("card 4111")

    with Kit(consuming(charge, redact="4111")) as kit:
        kit.publish("orders", 0, key="bad")
        for number in range(1, 1000):
            kit.publish("orders", number, key="good")
            kit.run_for(300)
        assert len(kit.dead_letters()) == 1
    assert "Gave up after 2 tries" in caplog.text
    assert "4111" not in caplog.text


def test_a_plain_handlers_guard_follows_its_consumers_time():
    app, times = App("billing"), []

    @app.consumer("orders", policy=NO_SECOND_CHANCE)
    def bill(number: int):
        charge()

    with Kit(app) as kit:
        charge = Guard("payments", rate=0.01)(lambda: times.append(kit.now))
        publish(kit, 3, keys=1)
        kit.run_until_idle(max_tries=20)
    assert [later - earlier for earlier, later in pairwise(times)] == pytest.approx([100, 100], abs=1)
