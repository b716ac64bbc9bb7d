"""Restarts, crashes, hand-overs and long holds."""

import asyncio
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from redrive import Backoff, DeadLetter, Policy, Retry, Rule
from redrive.brokers.records import Record
from redrive.rabbitmq import Queue
from tests.rabbitmq.support import Listener, bodies, cut_connection, fail, fill, hang, hold, numbers, texts, until

own_server = pytest.mark.xdist_group("own-rabbitmq")


async def prepare(other, app, destination, count):
    async with other.broker() as broker:
        await broker.apply([app.subscription])
        await asyncio.gather(*(broker.publish(destination, Record(b"%d" % n, b"%d" % (n % 50))) for n in range(count)))


async def count_suspects(other, app, count, *, clean):
    """Holds `count` messages, which must come in order, and ends."""
    held = await hold(other, app, count, clean=clean)
    assert [int(delivery.body) for delivery in held] == list(range(len(held)))
    return sum(delivery.suspect for delivery in held)


@pytest.mark.parametrize("kind", ["quorum", "classic"])
async def test_only_unclean_ends_count_and_none_uses_a_message_up(other, kind):
    app = other.app(Queue(other.name, type=kind))
    await prepare(other, app, Queue(other.name), 100)
    # RabbitMQ's default delivery limit is 20.
    ends = [True] * (22 if kind == "quorum" else 2) + [False, True, True, False, True]
    assert [await count_suspects(other, app, 100, clean=clean) for clean in ends] == [0] * (len(ends) - 1) + [100]


@pytest.mark.parametrize("kind", ["quorum", "stream"])
async def test_one_killer_in_a_thousand_is_found_and_no_other_is_charged(other, kind, tmp_path):
    app, log = other.app(Queue(other.name, type=kind)), tmp_path / "log"
    await prepare(other, app, Queue(other.name), 1000)
    command = [sys.executable, Path(__file__).with_name("worker.py"), other.url, other.name, kind, log]
    statuses = []
    while 0 not in statuses and len(statuses) <= 8:
        statuses.append(subprocess.run(command, env=os.environ | {"KILLER": "500"}).returncode)
    assert statuses[-1] == 0
    assert set(map(int, log.read_text().split())) == set(range(1000)) - set(range(500, 1000, 50))
    async with other.broker() as broker:
        assert (await broker.letter_box(app.subscription).parking()).parked == 9
    [letter] = await other.letters(app)
    assert (letter.body, letter.failure.tries.crashes) == (b"500", 3)


@pytest.mark.parametrize("end", ["stop", "cut"])
async def test_keys_keep_their_order_when_the_active_consumer_changes(other, end):
    async def hang_from_100(message):
        if int(message.body) >= 100:
            await hang(message)

    first, second = other.app(handler=hang_from_100), other.app()
    await prepare(other, first, other.name, 3000)
    options = {"prefetch": 500}
    active = first.running(other.url, options=options)
    await active.__aenter__()
    async with second.running(other.url, options=options):
        await until(lambda: len(first.seen) == 150)
        await active.engines[0].feed.flush()
        assert not second.seen
        if end == "cut":
            cut_connection(active)
            await until(lambda: second.seen)
        await active.__aexit__(None, None, None)
        await until(lambda: len(second.seen) == 2900)
    for key in range(50):
        assert [n for n in numbers(second) if n % 50 == key] == list(range(100 + key, 3000, 50))


async def test_lowering_the_concurrency_reorders_nothing(other):
    """A quorum queue puts what is returned behind what was returned before, so a smaller prefetch would."""
    wide, narrow = other.app(concurrency=256), other.app(concurrency=1)
    await prepare(other, wide, other.name, 2000)
    for app, count in ((wide, 2000), (narrow, 100), (wide, 2000)):
        await count_suspects(other, app, count, clean=True)


@pytest.mark.parametrize(("concurrency", "prefetch"), [(1, 128), (20, 320)])
async def test_without_an_order_the_prefetch_follows_the_concurrency(other, concurrency, prefetch):
    app = other.app(order=None, concurrency=concurrency)
    await prepare(other, app, other.name, 400)
    async with other.broker() as broker:
        feed = broker.feed(app.subscription)
        await feed.start(Listener())
        assert other.count(f"{other.name}.g") == 400 - prefetch
        await feed.close()


async def test_large_bodies_behind_a_blocked_key_stay_out_of_memory_and_whole(other):
    go, intact, size = asyncio.Event(), [], 2**17

    async def check(message):
        await go.wait()
        intact.append(message.body == bytes([len(intact)]) * size)

    app = other.app(Queue(other.name, type="classic"), check, max_bytes=2**20)

    async with app.running(other.url) as runtime:
        tracemalloc.start()
        try:
            for number in range(120):
                await app.publish(Queue(other.name), bytes([number]) * size, key="k")
            await until(lambda: other.count(other.name) == 0)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        go.set()
        await runtime.until_idle()
    assert intact == [True] * 120
    assert peak < 6 * 2**20


async def test_with_no_parking_lot_a_prefetch_full_of_a_failing_keys_backlog_is_reported(other):
    other.declare(other.name)
    policy = Policy(Rule(Exception, Retry(None, Backoff(0.5))))
    app = other.app(Queue(other.name, declare=False), fail, policy=policy, park_for=0)
    async with app.running(other.url, options={"prefetch": 5}) as runtime:
        said = texts(runtime)
        await fill(app, Queue(other.name), 10, keys=1)
        await until(lambda: any("is held up" in text for text in said))


@pytest.mark.parametrize("ours", [True, False])
async def test_a_deleted_queue_is_consumed_again_once_it_is_back(other, ours):
    if not ours:
        other.declare(other.name)
    app = other.app(Queue(other.name, declare=ours))
    async with app.running(other.url) as runtime:
        await asyncio.to_thread(other.delete, other.name)
        assert other.name in (await until(runtime.not_ready))[0]
        if not ours:
            # By the time that it has tried to consume again, it would have declared the queue.
            await until(lambda: any("Could not consume" in reason for reason in runtime.not_ready()))
            assert not other.exists(other.name)
            other.declare(other.name)
        await until(lambda: not runtime.not_ready())
        await app.publish(Queue(other.name), b"x")
        await until(lambda: app.seen)


@own_server
async def test_a_hold_outlasts_the_brokers_consumer_timeout(own):
    """That is 1 s here. On our queue nothing happens; on another's the message returns with its tries."""

    async def fail_twice(message):
        if message.attempt < 3:
            await fail(message)

    slow = Policy(Rule(Exception, Retry(2, Backoff(2.5, factor=1)), DeadLetter()))
    own.declare(f"{own.name}.theirs")
    ours = own.app(Queue(own.name), fail_twice, policy=slow)
    theirs = own.app(Queue(f"{own.name}.theirs", declare=False), fail_twice, policy=slow)
    async with ours.running(own.url) as first, theirs.running(own.url) as second:
        said = texts(first), texts(second)
        await ours.publish(Queue(own.name), b"x")
        await ours.publish(Queue(f"{own.name}.theirs"), b"x")
        await asyncio.gather(first.until_idle(), second.until_idle())
    assert [message.attempt for message in ours.seen] == [message.attempt for message in theirs.seen] == [1, 2, 3]
    assert [any("timed out" in text for text in found) for found in said] == [False, True]


@own_server
async def test_consumers_and_unconfirmed_publishes_outlive_a_broker_restart_and_crash(own, own_server):
    app = own.app()
    async with app.running(own.url, options={"publish_timeout": 150}) as runtime:
        # A clean restart first: a quorum queue that is killed within moments of its creation may never come back.
        await asyncio.to_thread(own_server.stop)
        await asyncio.to_thread(own_server.start)
        await app.publish(own.name, b"before")
        sending = asyncio.gather(*(app.publish(own.name, str(n)) for n in range(2000)))
        await asyncio.sleep(0)
        own_server.kill()
        assert any("RabbitMQ" in reason for reason in await until(runtime.not_ready))
        await asyncio.to_thread(own_server.start)
        await sending
        await until(lambda: len(set(bodies(app))) == 2001 and not runtime.not_ready())


async def test_tries_in_place_outlive_a_lost_connection(other):
    app = other.app(handler=fail, policy=Policy(Rule(Exception, Retry(5, Backoff(600)))))
    async with app.running(other.url) as runtime:
        await app.publish(other.name, b"x")
        for count in (1, 2):
            await until(lambda count=count: len(app.seen) == count and runtime.held())
            cut_connection(runtime)
        await until(lambda: len(app.seen) == 3)
    assert [message.attempt for message in app.seen] == [1, 2, 3]
