"""Ordinary incidents under default settings, in virtual time."""

import asyncio
import random
from collections import defaultdict

import pytest

from redrive import BadMessage, Breaker, DeadLetter, Guard, Ignore, Rule

HOUR = 3600


class Unfamiliar(Exception):
    pass


class ServerError(Exception):
    status_code = 500


class Shop:
    """Publishes numbered messages, and notes how long each waited for its success."""

    def __init__(self, start, fault, *rules, takes=0.01, **options):
        self.sent, self.delays, self.done, self.calls = [], {}, defaultdict(list), []

        async def handler(number: int):
            key, at = self.sent[number]
            if error := fault(key):
                self.calls.append(self.kit.now)
                await asyncio.sleep(getattr(error, "takes", 0))
                raise error
            await asyncio.sleep(takes)
            self.delays[number] = self.kit.now - at
            self.done[key].append(number)

        self.kit = start(*rules, handler=options.pop("wrap", lambda call, shop: call)(handler, self), **options)

    def send(self, *keys):
        for key in keys:
            self.sent.append((key, self.kit.now))
            self.kit.publish("in", len(self.sent) - 1, key=key)

    def stream(self, keys, per_second):
        for turn, key in enumerate(keys, 1):
            self.kit.after(turn / per_second, lambda key=key: self.send(key))

    def delays_of(self, prefix, after=0):
        chosen = [n for n, (key, at) in enumerate(self.sent) if key.startswith(prefix) and at >= after]
        return sorted(self.delays[number] for number in chosen)

    def check_all_done_in_order(self):
        assert not self.kit.dead_letters()
        assert len(self.delays) == len(self.sent)
        assert all(numbers == sorted(numbers) for numbers in self.done.values())

    @property
    def runtime(self):
        return self.kit.members[0].runtime


def keys(prefix, count, distinct=None):
    return [f"{prefix}{number % (distinct or count)}" for number in range(count)]


def taking(seconds, error):
    error.takes = seconds
    return error


# The brake.


def test_a_bad_release_costs_nothing_however_often_it_restarts_and_is_not_ready(start):
    shop = Shop(start, lambda _: is_bad and KeyError("price"), partitions=4)
    is_bad = True
    shop.send(*keys("k", 4000, distinct=1000))
    for _ in range(6):
        shop.kit.run_for(20)
        assert "has its brake on" in shop.runtime.not_ready()[0] and "KeyError" in shop.runtime.not_ready()[0]
        shop.kit.restart()
    assert len(shop.calls) < 6 * 300
    is_bad = False
    shop.kit.run_until_idle()
    shop.check_all_done_in_order()
    assert not shop.runtime.problems()


@pytest.mark.parametrize("distinct", [5, 40])
def test_a_bad_release_costs_nothing_where_a_few_keys_carry_the_backlog(start, distinct):
    shop = Shop(start, lambda _: is_bad and KeyError("price"), partitions=4)
    is_bad = True
    shop.send(*keys("k", 600, distinct))
    for _ in range(3):
        shop.kit.run_for(20)
        assert f"has its brake on, because {distinct} messages" in shop.runtime.not_ready()[0]
        shop.kit.restart()
    is_bad = False
    shop.kit.run_until_idle()
    shop.check_all_done_in_order()


def test_a_restart_before_the_brake_is_on_costs_nothing(start):
    shop = Shop(start, lambda _: shop.kit.now < 30 and KeyError())
    shop.send(*keys("k", 600, distinct=40))
    shop.kit.run_for(1)
    shop.kit.restart()
    shop.kit.run_until_idle()
    shop.check_all_done_in_order()


@pytest.mark.parametrize(("per_second", "distinct"), [(5, 1000), (30, 1000), (30, 8), (500, 8)])
def test_an_unfamiliar_outage_costs_nothing_though_the_ladder_ends_before_a_hundred_fail(start, per_second, distinct):
    shop = Shop(start, lambda _: 2 <= shop.kit.now < 32 and Unfamiliar(), takes=0.05)
    shop.stream(keys("k", min(35 * per_second, 2000), distinct), per_second)
    shop.kit.run_for(36)
    shop.kit.run_until_idle()
    shop.check_all_done_in_order()


@pytest.mark.parametrize(("bad", "behind_each"), [(4, 200), (30, 2)])
def test_a_few_bad_messages_end_on_time_though_nothing_else_succeeds(start, bad, behind_each):
    shop = Shop(start, lambda _: KeyError())
    shop.send(*keys("k", bad * (1 + behind_each), distinct=bad))
    shop.kit.run_for(2)
    assert len(shop.kit.dead_letters()) == bad and len(shop.calls) == 4 * bad


def test_bad_messages_on_a_few_busy_keys_end_once_another_succeeds(start):
    shop = Shop(start, lambda key: key != "good" and KeyError())
    shop.send(*keys("k", 600, distinct=10))
    shop.kit.run_for(60)
    assert not shop.kit.dead_letters()
    shop.send("good")
    shop.kit.run_until_idle(limit=15)
    assert len(shop.kit.dead_letters()) == 10 and not shop.runtime.problems()


@pytest.mark.parametrize("error", [ConnectionError, Unfamiliar])
def test_a_process_stays_ready_in_an_outage_or_after_a_success(start, error):
    shop = Shop(start, lambda key: key != "first" and error(), Rule(Exception, DeadLetter()))
    if error is Unfamiliar:
        shop.send("first")
        shop.kit.run_for(1)
    shop.send(*keys("k", 200))
    shop.kit.run_for(10)
    assert "has its brake on" in shop.runtime.problems()[0]
    assert not shop.runtime.not_ready()


@pytest.mark.parametrize(("options", "set_aside"), [({}, 99), ({"brake": 10}, 9), ({"brake": None}, 500)])
def test_the_brake_bounds_how_many_undecodable_messages_are_set_aside(start, options, set_aside):
    kit = Shop(start, lambda _: None, **options).kit
    for key in keys("k", 500):
        kit.publish("in", b"<xml/>", key=key)
    kit.run_for(HOUR)
    assert len(kit.dead_letters()) == set_aside


def test_the_brake_keeps_a_policy_from_ignoring_everything(start):
    shop = Shop(start, lambda _: shop.kit.now < 60 and KeyError(), Rule(KeyError, Ignore()))
    shop.send(*keys("k", 500))
    shop.kit.run_until_idle()
    assert len(shop.delays) == 500 - 99


@pytest.mark.parametrize(("error", "per_second"), [(KeyError, 2), (BadMessage, 50)])
def test_good_messages_get_past_five_thousand_bad_ones_which_end_as_dead_letters(start, error, per_second):
    shop = Shop(start, lambda key: key.startswith("bad") and error())
    shop.send(*keys("bad", 5000))
    shop.kit.run_for(60)
    shop.stream(keys("good", 40 * per_second), per_second)
    shop.kit.run_for(50)
    assert shop.delays_of("good")[-1] < 5.1 and shop.delays_of("good", after=70)[-1] < 0.05
    assert len(shop.kit.dead_letters()) == 5000


def test_good_messages_do_not_queue_behind_the_slow_retries_of_bad_ones(start):
    shop = Shop(start, lambda key: key.startswith("bad") and taking(0.5, KeyError()))
    shop.send(*keys("bad", 600))
    shop.kit.run_for(10)
    shop.stream(keys("good", 200), 4)
    shop.kit.run_for(60)
    assert shop.delays_of("good", after=20)[-1] < 1
    assert len(shop.kit.dead_letters()) == 600


def test_a_flood_of_retries_all_run_once_the_trouble_is_over(start):
    shop = Shop(start, lambda _: shop.kit.now < 0.05 and KeyError(), brake=None)
    shop.send(*keys("k", 300))
    shop.kit.after(0.1, lambda: shop.send("good"))
    shop.kit.run_for(2)
    shop.check_all_done_in_order()


def test_bad_messages_scattered_through_a_backlog_do_not_set_the_brake_off(start):
    shop = Shop(start, lambda key: key.startswith("bad") and KeyError())
    shop.send(*(key for number in range(300) for key in (f"bad{number}", f"good{number}")))
    shop.kit.run_until_idle(limit=10)
    assert len(shop.kit.dead_letters()) == 300


def test_replayed_letters_that_fail_again_do_not_set_the_brake_off(start):
    shop = Shop(start, lambda key: key.startswith("bad") and KeyError())
    shop.send(*(key for number in range(300) for key in (f"bad{number}", f"good{number}")))
    shop.kit.run_until_idle()
    shop.kit.replay()
    shop.kit.run_until_idle(limit=10)
    assert len(shop.kit.dead_letters()) == 300


@pytest.mark.parametrize("takes", [0, 2])
def test_an_outage_that_raises_an_unfamiliar_class_costs_nothing(start, takes):
    shop = Shop(start, lambda _: 5 <= shop.kit.now < 20 and taking(takes, Unfamiliar()))
    shop.stream(keys("k", 7500, distinct=2000), 300)
    shop.kit.run_for(26)
    shop.kit.run_until_idle()
    shop.check_all_done_in_order()
    assert len(shop.calls) < 250


def test_a_lone_bad_message_still_ends_within_seconds(start):
    shop = Shop(start, lambda _: Unfamiliar())
    shop.send("a")
    shop.kit.run_until_idle(limit=2)
    assert len(shop.kit.dead_letters()) == 1


# One tenant.


@pytest.mark.parametrize("takes", [0, 0.01, 1])
@pytest.mark.parametrize("blocked", [300, 2000])
def test_healthy_messages_get_past_a_dead_tenants_at_the_front(start, blocked, takes):
    shop = Shop(start, lambda key: key.startswith("dead") and taking(takes, ConnectionError()))
    shop.send(*keys("dead", blocked), *keys("backlog", 1000))
    shop.stream(keys("new", 120), 1)
    shop.kit.run_for(121)
    assert shop.delays_of("backlog")[-1] < 1 + 3 * takes
    assert shop.delays_of("new", after=10)[-1] < 0.025
    assert not shop.kit.dead_letters()


def test_probes_find_healthy_messages_in_the_middle(start):
    shop = Shop(start, lambda key: key.startswith("dead") and ConnectionError())
    shop.send(*keys("dead", 1000), *keys("good", 500), *keys("dead too", 1000))
    shop.kit.run_for(10)
    assert len(shop.delays) == 500


def through_guards(guard):
    def wrap(call, shop):
        async def handler(number: int):
            await guard.per(shop.sent[number][0].partition("/")[0])(call)(number)

        return handler

    return wrap


@pytest.mark.parametrize("breaker", [Breaker(), None], ids=["breaker", "no breaker"])
def test_with_a_guard_for_each_tenant_the_dead_one_gets_only_probes(start, breaker):
    fault = lambda key: key.startswith("0/") and shop.kit.now < 600 and ConnectionError()  # noqa: E731
    shop = Shop(start, fault, wrap=through_guards(Guard("hooks", breaker=breaker)))
    shop.stream([f"{number % 4}/{number % 3001}" for number in range(6000)], 100)
    shop.kit.run_for(599)
    assert len(shop.delays) == 4500 and max(shop.delays.values()) < 0.02
    assert len(shop.calls) < 30 + 599 / 4.4
    assert len(shop.kit.tries) < 4500 + 3 * 1500 + 2 * len(shop.calls)
    assert "is down" in shop.runtime.problems()[0] and not shop.runtime.not_ready()
    shop.kit.run_for(8)
    shop.check_all_done_in_order()
    assert not shop.runtime.problems()


def test_messages_that_an_open_circuit_refused_run_at_once_in_the_next_process(start):
    shop = Shop(
        start, lambda key: is_down and key.startswith("0/") and ConnectionError(), wrap=through_guards(Guard("hooks"))
    )
    is_down = True
    shop.stream([f"{number % 2}/{number}" for number in range(1400)], 200)
    shop.kit.run_for(10)
    assert shop.kit.members[0].runtime.engines[0].status.has_returning()
    is_down = False
    shop.kit.restart()
    shop.kit.run_for(10)
    shop.check_all_done_in_order()


def test_a_tenant_that_is_down_for_three_hours_catches_up_in_order(start):
    shop = Shop(start, lambda key: key.startswith("dead") and shop.kit.now < 3 * HOUR and ConnectionError())
    shop.stream([f"{'good' if number % 4 else 'dead'}{number % 31}" for number in range(3 * HOUR // 20)], 1 / 20)
    shop.kit.run_for(3 * HOUR + 1)
    assert shop.delays_of("good")[-1] < 0.02
    shop.kit.run_until_idle(limit=600)
    shop.check_all_done_in_order()


def test_a_minute_of_http_500_costs_nothing_though_half_the_messages_succeed(start):
    shop = Shop(start, lambda key: key.startswith("pay") and shop.kit.now < 60 and ServerError())
    shop.stream([f"{'pay' if number % 2 else 'look'}{number % 499}" for number in range(1300)], 20)
    shop.kit.run_for(66)
    shop.kit.run_until_idle(limit=120)
    shop.check_all_done_in_order()
    assert shop.delays_of("look")[-1] < 0.02


# Overload.

SLOWDOWNS = {
    "shared": lambda callers: max(1, callers / 4),
    "thrashing": lambda callers: max(1, callers / 8) ** 2,
    "cliff": lambda callers: 1 if callers <= 10 else 100,
}


@pytest.mark.parametrize("slowdown", SLOWDOWNS)
def test_concurrency_backs_off_under_overload_and_recovers(start, slowdown):
    callers, peak, done, overloaded = 0, 0, [], True

    async def handler(number: int):
        nonlocal callers, peak
        callers += 1
        peak = max(peak, callers)
        try:
            async with asyncio.timeout(0.3):
                await asyncio.sleep(0)
                await asyncio.sleep(0.05 * (SLOWDOWNS[slowdown](callers) if overloaded else 1))
        finally:
            callers -= 1
        done.append(number)

    kit = start(handler=handler, keys=keys("k", 1000))
    kit.run_until(lambda: len(done) == 1000)
    best = max(count / (0.05 * SLOWDOWNS[slowdown](count)) for count in range(1, 65))
    assert 1000 / kit.now >= 0.7 * best
    assert "of its 64 tries at once" in kit.members[0].runtime.problems()[0]

    overloaded, peak = False, 0
    for key in keys("k", 5000):
        kit.publish("in", 0, key=key)
    kit.run_until_idle()
    assert peak == 64 and not kit.members[0].runtime.problems() and not kit.dead_letters()


def test_the_quick_first_calls_after_a_pause_do_not_pass_for_a_good_limit(start):
    callers, time_outs = 0, 0

    async def handler(number: int):
        nonlocal callers, time_outs
        callers += 1
        takes = 0.1 * max(1, callers / 3) ** 2
        await asyncio.sleep(min(takes, 1))
        callers -= 1
        if takes > 1:
            time_outs += 1
            raise TimeoutError

    start(handler=handler, keys=keys("k", 500)).run_until_idle()
    assert time_outs < 200


@pytest.mark.parametrize("takes", [0, 0.01])
@pytest.mark.parametrize("error", [ConnectionError, TimeoutError])
def test_random_failures_cost_under_a_tenth_of_the_rate(start, error, takes):
    chance = random.Random(1)
    shop = Shop(start, lambda _: chance.random() < 0.3 and taking(takes, error()))
    shop.send(*keys("k", 20_000))
    shop.kit.run_until(lambda: len(shop.delays) >= 15_000)
    busy = 0.01 * len(shop.delays) + takes * len(shop.calls)
    assert busy / 64 / shop.kit.now > 0.9


# One message in the way.


def test_a_message_that_always_gets_http_500_does_not_hold_its_partition_for_ever(start):
    shop = Shop(start, lambda key: key == "bad" and ServerError(), order="partition")
    shop.send("bad", *keys("good", 20))
    shop.kit.run_for(60)
    (problem,) = shop.runtime.problems()
    assert "in[0]@0 keeps failing" in problem and "dead-letter-now" in problem and not shop.runtime.not_ready()
    shop.kit.run_until_idle(limit=2.1 * HOUR)
    assert len(shop.delays) == 20 and [letter.key for letter in shop.kit.dead_letters()] == [b"bad"]


def test_a_long_outage_of_several_partitions_costs_nothing(start):
    shop = Shop(start, lambda _: shop.kit.now < 4 * HOUR and ServerError(), order="partition", partitions=4)
    shop.send(*keys("k", 100))
    shop.kit.run_until_idle()
    shop.check_all_done_in_order()


def test_other_keys_get_past_a_failing_keys_backlog_that_fills_the_look_ahead(start):
    shop = Shop(start, lambda key: key == "busy" and ServerError(), max_messages=1000)
    shop.send(*["busy"] * 5000, *keys("good", 20))
    shop.kit.run_for(30)
    assert len(shop.delays) == 20


@pytest.mark.parametrize("order", ["key", None])
def test_probes_find_the_healthy_messages_at_the_end_of_each_partition(start, order):
    shop = Shop(start, lambda key: key.startswith("dead") and ConnectionError(), partitions=6, order=order)
    shop.send(*keys("dead", 2000), *keys("good", 300))
    # As Kafka does, the new process then fetches one partition after another.
    shop.kit.restart()
    shop.kit.run_for(10)
    assert len(shop.delays) == 300
