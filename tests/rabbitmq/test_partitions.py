"""The option `partitions`. The conformance suite runs with it too, under `-m soak`."""

import asyncio
import itertools
import os
import random
import signal
import sys
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import pika
import pytest

from redrive import ConfigError
from redrive.brokers.rabbitmq.partitions.shares import Share
from redrive.brokers.records import Record
from redrive.deadletters import DeadLetters, Filter
from tests.rabbitmq.support import NO_RETRY, Listener, Other, bodies, fill, numbers, until
from tests.rabbitmq.test_slow_disk import stall_disk
from tools.servers import RabbitMQ

pytestmark = pytest.mark.xdist_group("own-rabbitmq")


@pytest.fixture(scope="module")
def server():
    """A server of these tests' own, since one that the environment names may lack the plug-in."""
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def rabbitmq_url(server):
    return server.url


def url(other, partitions):
    return f"{other.url}?partitions={partitions}" if partitions else other.url


def held(runtime):
    return {shard.partition for shard in runtime.engines[0].look_ahead.shards if not shard.retry}


async def until_even(runtimes, count):
    def is_even():
        shares = [held(runtime) for runtime in runtimes]
        sizes = sorted(map(len, shares))
        return sorted(itertools.chain(*shares)) == list(range(count)) and sizes[-1] - sizes[0] <= 1

    await until(is_even)


def by_key(found, keys):
    lanes = defaultdict(list)
    for number in found:
        lanes[number % keys].append(number)
    return lanes


@pytest.mark.parametrize("count", [2, 7, 8, 12, 64])
def test_shares_become_even_and_then_stay_as_processes_come_and_go(count):
    chance, shares, views = random.Random(count), [], [Share(count) for _ in range(70)]
    for size in [1, 2, 3, 5, 9, 13, 6, 70, 4, 1]:
        shares = chance.sample(shares + [0] * (size - len(shares)), size)
        history = []
        for _ in range(10):
            for member in chance.sample(range(size), size):
                free, has_shortfall = count - sum(shares), min(shares) < count // size
                target = views[member].target(size, shares[member], free, has_shortfall=has_shortfall)
                shares[member] = min(target, shares[member] + free)
            history.append(list(shares))
        assert sum(shares) == count
        assert max(shares) - min(shares) <= 1
        assert history[-1] == history[-2] == history[-3]


def test_a_member_that_claims_nothing_leaves_no_partition_unread_and_gets_its_share_when_it_asks():
    share, held = Share(8), 0
    for _ in range(100):
        held = share.target(2, held, 8 - held, has_shortfall=False)
    assert held == 8
    assert share.target(2, held, 0, has_shortfall=True) == 4


async def test_processes_that_join_and_leave_under_load_share_evenly_and_repeat_or_reorder_nothing(other):
    done, published = [], 0

    async def handle(message):
        await asyncio.sleep(0.002)
        done.append(int(message.body))

    async def publish():
        nonlocal published
        while not enough.is_set():
            await fill(publisher, other.name, 100, start=published, keys=40)
            published += 100
            await asyncio.sleep(0.05)

    apps, enough, publisher = [other.app(handler=handle) for _ in range(3)], asyncio.Event(), other.app("unused")
    publisher.consumers.clear()
    # The publisher does not know of the option.
    async with publisher.running(other.url), apps[0].running(url(other, 4)) as first:
        assert held(first) == {0, 1, 2, 3}
        publishing = asyncio.create_task(publish())
        async with AsyncExitStack() as stack:
            runtimes = [first]
            # The third gets a partition only if it makes its shortfall known, since two each is within the limit.
            for app in apps[1:]:
                runtimes.append(await stack.enter_async_context(app.running(url(other, 4))))
                await until_even(runtimes, 4)
                await until(lambda app=app: app.seen)
        await until_even([first], 4)
        enough.set()
        await publishing
        await first.until_idle()
    assert by_key(done, 40) == by_key(range(published), 40)
    assert {message.attempt for app in apps for message in app.seen} == {1}


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.soak)])
async def test_the_partitions_of_a_process_that_dies_or_freezes_go_to_another(other, ending):
    app = other.app()
    async with app.running(url(other, 4)) as survivor:
        script = Path(__file__).with_name("hanging_worker.py")
        worker = await asyncio.create_subprocess_exec(
            sys.executable, script, f"{url(other, 4)}&heartbeat=5", other.name, stdout=asyncio.subprocess.PIPE
        )
        try:
            await until(lambda: len(held(survivor)) == 2)
            await fill(app, other.name, 200, keys=40)
            assert await asyncio.wait_for(worker.stdout.readline(), 60) == b"running\n"
            os.kill(worker.pid, ending)
            await until(lambda: len(app.seen) >= 200)
        finally:
            if worker.returncode is None:
                worker.kill()
            await worker.communicate()
        assert held(survivor) == {0, 1, 2, 3}
    assert by_key(numbers(app), 40) == by_key(range(200), 40)


async def test_other_publishers_reach_a_keys_partition_and_need_no_key(other):
    app = other.app()
    async with app.running(url(other, 4)):
        await fill(app, other.name, 20, keys=20)
        with other.channel() as channel:
            for number in range(20, 40):
                properties = pika.BasicProperties(headers={"redrive-key": str(number % 20)})
                channel.basic_publish(other.name, f"any.{number}", str(number).encode(), properties)
        other.publish(other.name, "", b"40")
        other.publish("", f"{other.name}.g", b"sent past the partitions")
        await until(lambda: len(app.seen) == 41 and other.count(f"{other.name}.g.error"))
    partitions = {int(message.body): message.partition for message in app.seen}
    assert all(partitions[number] == partitions[number + 20] for number in range(20))
    assert set(partitions.values()) == {0, 1, 2, 3}


async def test_parked_messages_follow_their_partition_and_commands_see_them_all(other):
    async def fail_first_eight(message):
        if int(message.body) < 8:
            raise ValueError("no")

    broken, mended = other.app(handler=fail_first_eight, policy=NO_RETRY), other.app()
    async with broken.running(url(other, 4)) as runtime:
        await fill(broken, other.name, 24, keys=8)
        await runtime.until_idle()
        async with other.broker(partitions=4) as broker:
            assert len((await broker.letter_box(broken.subscription).parking()).blocked) == 8
        async with mended.running(url(other, 4)) as second:
            await until_even([runtime, second], 4)
    assert sorted(numbers(broken)) == list(range(8))
    async with other.broker() as broker:
        with pytest.raises(ConfigError, match="partitions=4"):
            await broker.letter_box(broken.subscription).parking()
        with pytest.raises(ConfigError, match="partitions=4"):
            await broker.lag(broken.subscription)
    async with mended.running(url(other, 4)) as runtime:
        await DeadLetters(runtime.broker, mended.consumers).release(Filter(), by="ann")
        await until(lambda: len(mended.seen) == 16)
    assert by_key(numbers(mended), 8) == by_key(range(8, 24), 8)


@pytest.mark.parametrize(("before", "after"), [(None, 2), (2, 3), (3, 2), (2, None)])
async def test_another_number_of_partitions_is_refused_until_the_steps_are_followed(other, before, after):
    app, source = other.app(), f"{other.name}.g"

    async def refusal():
        with pytest.raises(ConfigError, match=f"has {before or 'no'} partitions on the broker") as caught:
            async with app.running(url(other, after)):
                pass
        return str(caught.value)

    async with other.broker(partitions=before) as broker:
        assert not (await broker.apply([app.subscription])).faults
        other.publish(other.name, "", b"early")
        assert "(4) delete the queues" in await refusal()
        other.publish(other.name, "", b"later")
        assert (await broker.lag(app.subscription)).count == 2
    async with app.running(url(other, before)):
        await until(lambda: len(app.seen) == 2)
    other.delete(source)
    await refusal()  # Parked messages could be left behind.
    for queue in [f"{source}.p{number:02}" for number in range(before)] if before else [source]:
        other.delete(queue)
        other.delete(f"{queue}.parked")
    with other.channel() as channel:
        channel.exchange_delete(f"{source}.partitions")
    async with app.running(url(other, after)):
        other.publish(other.name, "", b"new")
        await until(lambda: len(app.seen) == 3)
    assert bodies(app) == [b"early", b"later", b"new"]


async def test_a_partition_that_was_left_behind_is_refused_since_it_would_still_get_keys(other):
    subscription, source = other.app().subscription, f"{other.name}.g"
    async with other.broker(partitions=3) as broker:
        assert not (await broker.apply([subscription])).faults
    for queue in ("", ".p00", ".p00.parked", ".p01", ".p01.parked"):
        other.delete(source + queue)
    async with other.broker(partitions=2) as broker:
        (fault,) = (await broker.apply([subscription])).faults
    assert f"to {source}.p02" in fault


async def test_a_deleted_partition_is_declared_again(other):
    app = other.app()
    async with app.running(url(other, 2)) as runtime:
        before = set(runtime.engines[0].look_ahead.shards)
        other.delete(f"{other.name}.g.p01")
        await until(lambda: len(set(runtime.engines[0].look_ahead.shards) - before) == 2)
        await fill(app, other.name, 20, keys=20)
        await until(lambda: len(app.seen) == 20)
    assert {message.partition for message in app.seen} == {0, 1}


@pytest.mark.parametrize("rival", [3, None])
async def test_of_processes_that_start_together_and_disagree_only_one_number_wins(other, rival):
    subscription = other.app().subscription
    async with other.broker(partitions=2) as first, other.broker(partitions=rival) as second:
        brokers = [first, second]
        found = await asyncio.gather(*(broker.apply([subscription]) for broker in brokers))
        (winner,) = [broker for broker, findings in zip(brokers, found, strict=True) if not findings.faults]
        assert not (await winner.check([subscription])).faults
        other.publish(other.name, "", b"once")
        assert (await winner.lag(subscription)).count == 1


async def test_a_server_without_the_plug_in_is_named_and_left_as_it_was(own):
    app = own.app()
    with pytest.raises(ConfigError, match="rabbitmq-plugins enable rabbitmq_consistent_hash_exchange"):
        async with app.running(url(own, 2)):
            pass
    assert not own.exists(f"{own.name}.g")


async def test_a_hand_over_on_a_slow_disk_repeats_nothing(server, other):
    app, count = other.app(), 200
    async with other.broker(partitions=2) as first, other.broker(partitions=2) as second:
        await first.apply([app.subscription])
        await asyncio.gather(*(first.publish(other.name, Record(b"%d" % n, b"%d" % n)) for n in range(count)))
        feed, fetched, left = first.feed(app.subscription), [], []

        class SettlingLate(Listener):
            async def revoked(self, shards):
                its_own = [delivery for delivery in fetched if delivery.shard in shards]
                stall_disk(server)
                # Behind an unsettled message, each needs an acknowledgement of its own.
                feed.settle(its_own[1:])
                left.append(its_own[0])

        await feed.start(SettlingLate())
        while len(fetched) < count:
            fetched += await feed.fetch(count, 2**20)
        taker, taken = second.feed(app.subscription), []
        await taker.start(Listener())
        taken += await taker.fetch(count, 2**20)
        await second.publish(other.name, Record(b"last", left[0].key))
        while taken[-1].body != b"last":
            taken += await taker.fetch(count, 2**20)
    assert [delivery.body for delivery in taken] == [left[0].body, b"last"]


@pytest.mark.soak
async def test_a_restart_of_rabbitmq_moves_no_key():
    with RabbitMQ() as server:
        other, found = Other(server.url), []
        for _ in range(2):
            app = other.app()
            async with app.running(url(other, 12)):
                await fill(app, other.name, 100, keys=100)
                await until(lambda app=app: len(app.seen) == 100)
            found.append({message.key: message.partition for message in app.seen})
            server.stop()
            server.start()
    assert found[0] == found[1]
