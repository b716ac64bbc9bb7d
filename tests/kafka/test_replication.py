"""What redrive creates on three nodes whose default is one replica, and what it says of weaker topics."""

import asyncio
import os
import shlex
import subprocess

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic

from tests.kafka.rig import DEADLINE, Rig, answer, until
from tools.servers import KafkaCluster
from tools.servers.kafka import VERSION
from tools.servers.maven import class_path, java

pytestmark = [pytest.mark.xdist_group("kafka_cluster"), pytest.mark.timeout(300)]

# The class that each of Kafka's scripts starts.
SCRIPTS = {
    "kafka-reassign-partitions.sh": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "kafka-configs.sh": "kafka.admin.ConfigCommand",
}


@pytest.fixture(scope="module")
def kafka_cluster():
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture
async def rig(kafka_cluster):
    async with Rig(kafka_cluster.url) as rig:
        yield rig


async def create(rig, name, replicas, in_sync, partitions=3):
    """Returns once every node knows the topic, which they do if all have copied a record of a later topic."""
    later = f"{name}-later"
    for topic, count, insync in ((name, replicas, in_sync), (later, 3, 3)):
        settings = {"min.insync.replicas": str(insync), "retention.ms": "-1"}
        await answer(rig.admin.create_topics([NewTopic(topic, partitions, count, config=settings)]))
    await rig.produce(later)


async def durability(rig, name):
    """The replicas of each partition, and min.insync.replicas. The node that answers may be a moment behind."""
    await until(lambda: name in rig.admin.list_topics(timeout=DEADLINE).topics)
    partitions = rig.admin.list_topics(timeout=DEADLINE).topics[name].partitions.values()
    [settings] = await answer(rig.admin.describe_configs([ConfigResource("topic", name)]))
    return {len(each.replicas) for each in partitions}, int(settings["min.insync.replicas"].value)


async def open_audit_topic(broker, subscription):
    async for _ in broker.letter_box(subscription).scan(changing=True):
        pass


async def test_a_sources_topics_are_as_durable_as_it_is_even_if_fewer_replicas_are_asked_for(rig):
    await create(rig, rig.topic, 3, 2)
    broker, subscription = await rig.broker({"redrive.replication": 1}), rig.subscription(delays=(5,))
    findings = await broker.apply([subscription])
    assert (findings.faults, findings.notes) == ([], [])
    await open_audit_topic(await rig.broker({"redrive.replication": 1}, declare=False), subscription)
    for suffix in ("retry", "retry.5s", "invalid", "error", "audit"):
        assert await durability(rig, rig.name(suffix)) == ({3}, 2), suffix


async def test_a_shared_or_chained_topic_follows_its_strongest_source(rig):
    weak, shared = f"{rig.topic}-weak", f"{rig.topic}-failed"
    await create(rig, rig.topic, 3, 2)
    await create(rig, weak, 1, 1)
    subscriptions = [
        rig.subscription(source=shared),
        rig.subscription(error=shared),
        rig.subscription(source=weak, error=shared),
    ]
    assert not (await (await rig.broker({"redrive.replication": 1})).apply(subscriptions)).faults
    assert await durability(rig, shared) == await durability(rig, f"{shared}.{rig.group}.error") == ({3}, 2)
    assert await durability(rig, f"{weak}.{rig.group}.invalid") == ({1}, 1)


async def test_a_topic_with_no_source_gets_three_replicas(rig):
    broker, published = await rig.broker(), f"{rig.topic}-out"
    await broker.apply([rig.subscription()])
    await rig.fill(broker, 1, published)
    for name in (rig.topic, rig.name("error"), published):
        assert await durability(rig, name) == ({3}, 1)


async def test_the_commands_that_check_gives_mend_weak_topics_and_keep_their_letters(rig, tmp_path):
    await create(rig, rig.topic, 3, 2)
    await create(rig, rig.name("audit"), 1, 2)
    await create(rig, rig.name("error"), 1, 1, partitions=4)
    broker, subscriptions = await rig.broker(), [rig.subscription()]
    notes = (await broker.apply(subscriptions)).notes
    assert [(note.split()[1], note.split()[5]) for note in notes] == [
        ("error", "replication"),
        ("error", "min.insync.replicas=1,"),
        ("audit", "replication"),
    ]
    await rig.fill(broker, 20, rig.name("error"))

    jars = await asyncio.to_thread(lambda: os.pathsep.join(class_path(it, VERSION) for it in ("kafka", "kafka-tools")))
    for script, main in SCRIPTS.items():
        start = shlex.join([str(java()), "-XX:TieredStopAtLevel=1", "-cp", jars, main])
        (tmp_path / script).write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        (tmp_path / script).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    for note in notes:
        await asyncio.to_thread(subprocess.run, note.splitlines()[-1], shell=True, check=True, env=environment)

    async def mended():
        return not (await broker.check(subscriptions)).notes and await durability(rig, rig.name("error")) == ({3}, 2)

    await until(mended)
    assert len([letter async for batch in broker.dead_letters(subscriptions[0]) for letter in batch]) == 20
