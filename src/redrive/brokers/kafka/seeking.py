"""Moves a group's commits on its source to a point in time. Its commits on the retry topics stay as they are."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.commits.starting import PartitionState, original_partitions, starting_points
from redrive.brokers.kafka.failover import DENIED
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.options import Options
from redrive.brokers.seeking import GroupInUse, Seek, count_changes
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError

# Kafka gives these answers to a commit from outside a group that has members.
_HAS_MEMBERS = (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION, KafkaError.REBALANCE_IN_PROGRESS)


@asynccontextmanager
async def seek(
    cluster: Cluster, options: Options, subscription: Subscription, to: float, *, exclusive: bool
) -> AsyncIterator[Seek]:
    """As `Transport.seek`. It needs no lock, since Kafka takes an outsider's commit only while the group is empty."""
    name, group = subscription.name, subscription.group
    if not (topic := (await cluster.topics([name], must_see=True)).get(name)):
        raise ConfigError(f"Kafka has no topic {name!r}. Check --broker.")
    if exclusive and await cluster.has_members(group, name):
        raise GroupInUse(subscription)
    partitions, cluster_id = topic.partitions, await cluster.identify()
    commits = await cluster.commits(group, partitions)
    # The ends are read before the time is looked up, so that a message which is published meanwhile is not skipped.
    starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
    found = await cluster.first_since(dict.fromkeys(partitions, to))
    targets = {each: ends[each] if found[each] < 0 else found[each] for each in partitions}

    originals = original_partitions(topic, commits)
    firsts = ends if options.starts_at_end and not subscription.matched else starts
    states = {
        each: PartitionState(topic, cluster_id, starts[each], ends[each], commits.get(each), firsts[each], originals)
        for each in partitions
    }
    points = starting_points(states, subscription.concurrency, warn=lambda _: None)
    changes = [count_changes(point.end, point.unfinished, targets[each]) for each, point in points.items()]

    def metadata(offset: int) -> str:
        fresh = checkpoint.Checkpoint(
            offset, offset, topic_id=topic.id, cluster_id=cluster_id, original_partitions=originals
        )
        return checkpoint.write(fresh)[0]

    async def apply() -> None:
        consumer = await options.connect(Consumer, options.reader(group))
        try:
            # A process may have come and gone since the counting.
            if await cluster.commits(group, partitions) != commits:
                raise GroupInUse(subscription)
            await asyncio.to_thread(_commit, consumer, {each: (at, metadata(at)) for each, at in targets.items()})
        except KafkaException as raised:
            error = raised.args[0]
            if error.code() in _HAS_MEMBERS:
                raise GroupInUse(subscription) from None
            if error.code() in DENIED:
                text = f"Kafka does not allow this user to commit for {group!r}. Grant it Read on the group and topic."
                raise ConfigError(text) from None
            raise cluster.unreachable(error) from None
        finally:
            await asyncio.to_thread(consumer.close)

    repeated, skipped = map(sum, zip(*changes, strict=True))
    yield Seek(repeated, skipped, any(0 < starts[each] == targets[each] for each in partitions), apply)


def _commit(consumer: Consumer, commits: Mapping[PartitionId, tuple[int, str]]) -> None:
    offsets = [TopicPartition(*partition, *commit) for partition, commit in commits.items()]
    for answer in consumer.commit(offsets=offsets, asynchronous=False):
        if answer.error:
            raise KafkaException(answer.error)
