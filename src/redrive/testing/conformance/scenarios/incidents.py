"""Failures that many messages share, under default settings. Only a soak runs the full sizes and checks the times."""

import asyncio
import time

from redrive import BadMessage, Breaker, Guard
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import long_run, needs_order, needs_parking
from redrive.testing.conformance.scenarios.outage import most_probes
from redrive.testing.conformance.traffic import Traffic, keys
from redrive.testing.conformance.waiting import reports, until

BRAKE = 100


class UnfamiliarError(Exception):
    """What a client that redrive does not know raises in an outage."""


class ServerError(Exception):
    """An HTTP 500."""

    status_code = 500


class Dependency:
    """Raises the error for the keys that start with `prefix`, for as long as it `is_down`."""

    def __init__(self, error: type[Exception], prefix: str = "") -> None:
        self.is_down = True
        self.failed_calls = 0
        self._error = error
        self._prefix = prefix

    async def call(self, key: str) -> None:
        """Makes one call on behalf of a message."""
        await asyncio.sleep(0.002)
        if self.is_down and key.startswith(self._prefix):
            self.failed_calls += 1
            raise self._error


@needs_order
async def test_a_bad_release_is_not_ready_and_the_mended_one_carries_on_in_order(broker: Harness, soak: bool) -> None:
    release = Dependency(KeyError)
    traffic = Traffic(broker, release.call)
    await traffic.fill(keys("key", 20_000, distinct=2000) if soak else keys("key", 400, distinct=200))
    async with broker.running(traffic.app) as runtime:
        await until(lambda: any("has its brake on" in reason for reason in runtime.not_ready()))
        before = release.failed_calls
        await until(lambda: release.failed_calls >= before + (10 if soak else 1))
        assert runtime.not_ready() and not runtime.not_live()
    release.is_down = False
    await broker.run(traffic.app)
    await traffic.check_all_handled_in_order()


async def test_the_brake_bounds_how_many_undecodable_messages_are_set_aside(broker: Harness, soak: bool) -> None:
    app = broker.idle_app()
    await broker.fill(app, [f"text {number}" for number in range(20_000 if soak else 300)], key=str)
    async with broker.running(app) as runtime:
        await until(lambda: reports(runtime, "has its brake on"))
        before = runtime.engines[0].begun
        await until(lambda: runtime.engines[0].begun >= before + (10 if soak else 1))
    assert len(await broker.letters(app)) <= BRAKE


async def test_good_messages_get_past_a_run_of_bad_ones_which_end_as_dead_letters(broker: Harness, soak: bool) -> None:
    count, error, tries = (5000, KeyError, 4) if soak else (150, BadMessage, 1)
    traffic = Traffic(broker, Dependency(error, "bad").call)
    await traffic.fill(keys("bad", count))
    async with broker.running(traffic.app) as runtime:
        await until(lambda: reports(runtime, "has its brake on"))
        await traffic.stream(keys("good", 10), until=lambda: traffic.failed_tries >= tries * count)
        await broker.idle(runtime)
    assert traffic.is_handled("good")
    assert sorted(int(letter.body or b"") for letter in await broker.letters(traffic.app)) == list(range(count))
    if soak:
        print(f"\n{broker.kind}: the longest delay of a good message was {traffic.delays('good')[-1]:.1f} s")
        assert traffic.delays("good")[-1] < 30


@needs_order
async def test_an_outage_that_raises_an_unfamiliar_class_costs_no_message(broker: Harness, soak: bool) -> None:
    dependency = Dependency(UnfamiliarError)
    dependency.is_down = False
    traffic = Traffic(broker, dependency.call)
    await traffic.fill(["first"])
    async with broker.running(traffic.app) as runtime:
        await until(traffic.is_handled)
        dependency.is_down = True
        await traffic.send(keys("key", 5000, distinct=2000) if soak else keys("key", 400, distinct=200))
        await until(lambda: reports(runtime, "has its brake on"))
        before = dependency.failed_calls
        await until(lambda: dependency.failed_calls >= before + (9 if soak else 1))
        assert not runtime.not_ready()
        dependency.is_down = False
        await broker.idle(runtime)
    await traffic.check_all_handled_in_order()


@needs_order
async def test_healthy_messages_get_past_a_dead_tenants_at_the_front(broker: Harness, soak: bool) -> None:
    tenant = Dependency(ConnectionRefusedError, "dead")
    traffic = Traffic(broker, tenant.call)
    await traffic.fill(keys("dead", 2000 if soak else 300), keys("healthy", 300))
    async with broker.running(traffic.app) as runtime:
        await until(lambda: traffic.failed_tries)
        began = time.monotonic()
        await until(lambda: traffic.is_handled("healthy"))
        if soak:
            waited = max(traffic.handled_at.values()) - began
            await traffic.stream(keys("new", 5), until=lambda: time.monotonic() > began + waited + 20)
            await until(lambda: traffic.is_handled("new"))
            print(f"\n{broker.kind}: the backlog took {waited:.1f} s, new messages {traffic.delays('new')[-1]:.2f} s")
            assert waited < 10 and traffic.delays("new")[-1] < 1
        assert not runtime.not_ready()
        tenant.is_down = False
        await broker.idle(runtime)
    await traffic.check_all_handled_in_order()


@needs_order
async def test_with_a_guard_for_each_tenant_the_dead_one_gets_only_probes(broker: Harness, soak: bool) -> None:
    tenant, hooks = Dependency(ConnectionRefusedError, "dead"), Guard(f"{broker.topic}-hooks", breaker=Breaker())
    traffic = Traffic(broker, lambda key: hooks.per(key.partition("/")[0])(tenant.call)(key))
    await traffic.fill(keys("dead/", 30), keys("healthy a/", 30))
    async with broker.running(traffic.app) as runtime:
        await until(lambda: reports(runtime, "is down") and traffic.is_handled("healthy"))
        before, began = tenant.failed_calls, time.monotonic()
        for turn in range(450 if soak else 3):
            names = ("dead", "healthy new a", "healthy new b", "healthy new c")
            await asyncio.gather(traffic.send(f"{name}/{turn}" for name in names), asyncio.sleep(0.05))
        await until(lambda: traffic.is_handled("healthy"))
        assert not runtime.not_ready()
        if soak:
            probes, delays = tenant.failed_calls - before, traffic.delays("healthy new")
            p99 = delays[len(delays) * 99 // 100]
            print(f"\n{broker.kind}: p99 {p99:.2f} s, and {probes} calls to the dead tenant")
            assert p99 < 1 and probes <= most_probes(time.monotonic() - began)
    tenant.is_down = False
    # A new process has new breakers, which spares the test the wait for this one's probe.
    hooks = Guard(f"{broker.topic}-hooks-again", breaker=Breaker())
    await broker.run(traffic.app)
    await traffic.check_all_handled_in_order()


@long_run
@needs_order
async def test_a_minute_of_http_500_costs_no_message_though_half_of_them_succeed(broker: Harness) -> None:
    payments = Dependency(ServerError, "pay")
    traffic = Traffic(broker, payments.call)
    await traffic.fill()
    async with broker.running(traffic.app) as runtime:
        for turn in range(650):
            await asyncio.gather(traffic.send([f"pay{turn % 499}", f"look{turn}"]), asyncio.sleep(60 / 650))
        await until(lambda: traffic.is_handled("look"))
        payments.is_down = False
        await until(traffic.is_handled, 180)
        await broker.idle(runtime)
    await traffic.check_all_handled_in_order()


@needs_order
async def test_concurrency_backs_off_while_a_dependency_is_overloaded(broker: Harness, soak: bool) -> None:
    callers, capacity, takes = 0, 10, 0.05 if soak else 0.01

    async def call(key: str) -> None:
        nonlocal callers
        callers += 1
        await asyncio.sleep(takes)
        is_overloaded = callers > capacity
        await asyncio.sleep(5 * takes if is_overloaded else 0)
        callers -= 1
        if is_overloaded:
            raise TimeoutError

    traffic = Traffic(broker, call)
    await traffic.fill(keys("key", 3000 if soak else 200))
    async with broker.running(traffic.app) as runtime:
        await until(lambda: traffic.failed_tries)
        began = time.monotonic()
        await until(lambda: reports(runtime, "of its 64 tries at once"))
        if soak:
            await until(traffic.is_handled)
            share = len(traffic.keys) / (time.monotonic() - began) / (capacity / takes)
            print(f"\n{broker.kind}: {share:.0%} of what the dependency can serve")
            assert share >= 0.7
        capacity = 1000
        if soak:
            await traffic.stream(keys("key", 100), until=lambda: not runtime.problems())
        await broker.idle(runtime)
    await traffic.check_all_handled_in_order()


@long_run
@needs_parking
async def test_other_keys_get_past_a_busy_key_whose_first_message_gets_http_500(broker: Harness) -> None:
    dependency = Dependency(ServerError, "busy")
    traffic = Traffic(broker, dependency.call)
    # This is more than RabbitMQ's prefetch.
    await traffic.fill(["busy"] * 25_000, keys("healthy", 100))
    async with broker.running(traffic.app) as runtime:
        await until(lambda: traffic.failed_tries)
        began = time.monotonic()
        await until(lambda: traffic.is_handled("healthy"))
        print(f"\n{broker.kind}: the other keys waited {time.monotonic() - began:.1f} s")
        dependency.is_down = False
        await until(traffic.is_handled, 300)
        await broker.idle(runtime)
    await traffic.check_all_handled_in_order()


@long_run
@needs_order
async def test_a_message_that_holds_its_partition_is_reported_with_the_way_out(broker: Harness) -> None:
    traffic = Traffic(broker, Dependency(ServerError, "bad").call, order="partition")
    await traffic.fill(["bad"] * 20)
    async with broker.running(traffic.app) as runtime:
        await until(lambda: reports(runtime, "dead-letter-now"))
        assert not runtime.not_ready() and not runtime.not_live()
    assert not await broker.letters(traffic.app)


@long_run
async def test_unordered_messages_get_past_a_dead_tenants_at_the_front(broker: Harness) -> None:
    traffic = Traffic(broker, Dependency(ConnectionRefusedError, "dead").call, order=None)
    await traffic.fill(keys("dead", 2000), keys("healthy", 300))
    async with broker.running(traffic.app):
        await until(lambda: traffic.is_handled("healthy"))
    assert not await broker.letters(traffic.app)
