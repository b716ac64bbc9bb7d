"""One node of three dies and stays down, beside a plain consumer of the same topic."""

import asyncio
import json
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from redrive import App
from redrive.brokers.records import Record
from redrive.deadletters import DeadLetters, Filter
from redrive.errors import BrokerUnreachable
from tests.kafka.rig import DEADLINE, Rig, answer, until
from tools.servers import KafkaCluster

pytestmark = [pytest.mark.xdist_group("kafka_cluster"), pytest.mark.timeout(300)]

# Each node leads two of these partitions.
REPLICAS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]] * 2
PARTITIONS = range(len(REPLICAS))
# A plain consumer needs a minute to notice a frozen leader.
SLOWEST_RECOVERY = 150


@pytest.fixture(scope="module")
def shared_cluster():
    # The failure topics are replicated here whatever redrive asks for.
    with KafkaCluster({"default.replication.factor": 3}) as cluster:
        yield cluster


@pytest.fixture
async def cluster(shared_cluster):
    await asyncio.to_thread(shared_cluster.start)
    admin = AdminClient(settings(shared_cluster.nodes))

    def in_sync():
        topics = admin.list_topics(timeout=DEADLINE).topics.values()
        return all(len(each.isrs) == len(each.replicas) for topic in topics for each in topic.partitions.values())

    await until(in_sync)
    return shared_cluster


def settings(nodes):
    return {"bootstrap.servers": ",".join(node.url.removeprefix("kafka://") for node in nodes), "log_level": 0}


def url_of(nodes):
    return "kafka://" + settings(nodes)["bootstrap.servers"]


def coordinator(cluster):
    """The offsets topic has one partition, so every group has the same coordinator."""
    topics = AdminClient(settings(cluster.nodes)).list_topics(timeout=DEADLINE).topics
    return cluster.nodes[topics["__consumer_offsets"].partitions[0].leader - 1]


def controller(cluster):
    files = [node.folder / "data/__cluster_metadata-0/quorum-state" for node in cluster.nodes]
    latest = max((json.loads(file.read_text()) for file in files), key=lambda state: state["leaderEpoch"])
    return cluster.nodes[latest["leaderId"] - 1]


def leader(cluster):
    """A node that leads partitions and has no other duty."""
    return next(node for node in cluster.nodes if node not in (coordinator(cluster), controller(cluster)))


@contextmanager
def down(cluster, victim, fault):
    """Yields the surviving nodes."""
    getattr(victim, fault)()
    try:
        yield [node for node in cluster.nodes if node is not victim]
    finally:
        victim.kill()


async def create(rig, replicas=REPLICAS):
    await answer(rig.admin.create_topics([NewTopic(rig.topic, len(replicas), replica_assignment=replicas)]))


async def failed_over(survivors):
    admin = AdminClient(settings(survivors))
    await until(lambda: len(admin.list_topics(timeout=DEADLINE).brokers) == len(survivors))


async def send(nodes, topic, word, partitions=PARTITIONS):
    """Publishes one message to each partition, and returns their texts."""
    producer, errors = Producer(settings(nodes) | {"enable.idempotence": True}), []
    texts = [f"{word} {number}" for number in partitions]
    for number, text in zip(partitions, texts, strict=True):
        producer.produce(topic, text, partition=number, on_delivery=lambda error, _: errors.append(error))
    await asyncio.to_thread(producer.flush, DEADLINE)
    assert errors == [None] * len(texts)
    return set(texts)


@contextmanager
def plain_consumer(url, topic):
    """Yields the texts that a consumer with the client's default settings has read."""
    seen, stop = set(), threading.Event()

    def read():
        own = {"group.id": f"plain-{topic}", "auto.offset.reset": "earliest", "log_level": 0}
        consumer = Consumer({"bootstrap.servers": url.removeprefix("kafka://")} | own)
        consumer.subscribe([topic])
        while not stop.is_set():
            if (record := consumer.poll(0.1)) is not None and not record.error():
                seen.add(record.value().decode())
        consumer.close()

    threading.Thread(target=read, daemon=True).start()
    try:
        yield seen
    finally:
        stop.set()


@asynccontextmanager
async def running_app(url, rig):
    """Yields the running app, and how often it has handled each text."""
    app, seen = App(rig.group), Counter()

    @app.consumer(rig.topic)
    async def handler(text: str):
        seen[text] += 1

    async with app.running(url) as running:
        yield running, seen


async def time_of(condition):
    async with asyncio.timeout(SLOWEST_RECOVERY):
        while not condition():
            await asyncio.sleep(0.05)
    return time.monotonic()


async def last_unready(running, times):
    while True:
        if running.not_ready():
            times.append(time.monotonic())
        await asyncio.sleep(0.05)


async def test_work_lag_and_dead_letters_go_on_when_the_only_bootstrap_node_and_coordinator_is_killed(cluster):
    async with Rig(cluster.url) as rig:
        await create(rig)
        await rig.commits()
        victim = coordinator(cluster)
        texts = await send(cluster.nodes, rig.topic, "before")
        async with running_app(victim.url, rig) as (running, seen):
            await running.until_idle()
            subscription = rig.subscription()
            await running.broker.publish(rig.name("error"), Record(b"dead"))
            with down(cluster, victim, "kill") as survivors:
                # This begins while the cluster still names the dead node as a leader.
                letters = [letter async for batch in running.broker.dead_letters(subscription) for letter in batch]
                assert [letter.body for letter in letters] == [b"dead"]
                texts |= await send(survivors, rig.topic, "after")
                await until(lambda: texts <= seen.keys())
                await until(lambda: not running.not_ready())
                await running.until_idle()
                assert (await running.broker.lag(subscription)).count == 0
        assert seen == Counter(texts)

        texts = await send(survivors, rig.topic, "restarted")
        async with running_app(url_of([victim, *survivors]), rig) as (running, seen):
            await running.until_idle()
        assert seen == Counter(texts)


@pytest.mark.soak
async def test_a_partition_with_no_leader_holds_up_no_other(cluster):
    async with Rig(cluster.url) as rig:
        await create(rig, [[1], [2], [3]])
        await rig.commits()
        victim = leader(cluster)
        texts = await send(cluster.nodes, rig.topic, "before", range(3))
        with down(cluster, victim, "stop") as survivors:
            await failed_over(survivors)
            async with running_app(cluster.url, rig) as (running, seen):
                await until(lambda: len(seen) == 2)
                assert f"{rig.topic}[{victim.node_id - 1}]" in " ".join(running.not_ready())
                await asyncio.to_thread(victim.start)
                await until(lambda: seen == Counter(texts) and not running.not_ready())


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("role", [leader, coordinator, controller])
async def test_it_works_and_is_ready_within_five_seconds_of_a_plain_consumer(cluster, role, fault):
    async with Rig(cluster.url) as rig:
        await create(rig)
        await rig.commits()
        victim = role(cluster)
        url = url_of(sorted(cluster.nodes, key=lambda node: node is not victim))
        texts = await send(cluster.nodes, rig.topic, "before")
        with plain_consumer(url, rig.topic) as plain:
            async with running_app(url, rig) as (running, seen):
                await running.until_idle()
                await until(lambda: texts <= plain)
                began = time.monotonic()
                watching = asyncio.create_task(last_unready(running, unready := [began]))
                with down(cluster, victim, fault) as survivors:
                    await failed_over(survivors)
                    texts |= await send(survivors, rig.topic, "after")
                    theirs, ours = await asyncio.gather(
                        time_of(lambda: texts <= plain), time_of(lambda: texts <= seen.keys())
                    )
                    await running.until_idle()
                    await time_of(lambda: not running.not_ready())
                watching.cancel()
        figures = f"plain {theirs - began:.1f} s, working {ours - began:.1f} s, ready {unready[-1] - began:.1f} s"
        print(role.__name__, fault, figures)
        assert seen == Counter(texts)
        assert max(ours, unready[-1]) < theirs + 5, figures


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_a_process_that_starts_as_a_node_dies_keeps_the_commits(cluster, fault):
    async with Rig(cluster.url) as rig:
        await create(rig)
        await send(cluster.nodes, rig.topic, "before")
        async with running_app(cluster.url, rig) as (running, _):
            await running.until_idle()
        texts = await send(cluster.nodes, rig.topic, "after")
        victim, began = coordinator(cluster), time.monotonic()
        with down(cluster, victim, fault) as survivors:
            async with running_app(url_of([victim, *survivors]), rig) as (running, seen):
                print("start-up", fault, f"{await time_of(lambda: texts <= seen.keys()) - began:.1f} s")
                await running.until_idle()
        assert seen == Counter(texts)


@pytest.mark.soak
async def test_a_replay_and_a_publisher_lose_nothing_while_a_leader_dies(cluster):
    async with Rig(cluster.url) as rig:
        await create(rig)
        await rig.commits()
        victim = leader(cluster)
        # The victim leads the audit topic, and a third of every other.
        others = [node.node_id for node in cluster.nodes if node is not victim]
        audit = NewTopic(rig.name("audit"), 1, replica_assignment=[[victim.node_id, *others]])
        await answer(rig.admin.create_topics([audit]))
        dead, published = {f"dead {number}" for number in range(600)}, []
        async with running_app(cluster.url, rig) as (running, seen):
            broker = running.broker
            await asyncio.gather(*(broker.publish(rig.name("error"), Record(*[text.encode()] * 2)) for text in dead))
            letters = DeadLetters(broker, [engine.consumer for engine in running.engines])

            async def replay():
                """A replay that loses its lease stops, and tells the operator to run it again."""
                while True:
                    with suppress(BrokerUnreachable):
                        return await letters.replay(Filter(), by="operator", trial=0, rate=100)

            async def publish():
                while not replaying.done():
                    text = f"new {len(published)}"
                    await broker.publish(rig.topic, Record(text.encode(), text.encode()))
                    published.append(text)

            replaying = asyncio.create_task(replay())
            publishing = asyncio.create_task(publish())
            await until(lambda: dead & seen.keys())
            assert not replaying.done()
            with down(cluster, victim, "kill"):
                async with asyncio.timeout(SLOWEST_RECOVERY):
                    await asyncio.gather(replaying, publishing)
                await until(lambda: dead | set(published) <= seen.keys())
                await running.until_idle()
                assert [letter async for batch in broker.dead_letters(rig.subscription()) for letter in batch] == []
        print(f"{len(published)} published, {seen.total() - len(seen)} handled twice")
        assert {seen[text] for text in published} == {1}
