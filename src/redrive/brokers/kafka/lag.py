"""How far behind a group is, and how near its oldest messages are to being deleted."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.commits.starting import applied_to
from redrive.brokers.kafka.creation import retention_of
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.names import former_retry_topics, group_for, retry_topics
from redrive.brokers.port import Lag
from redrive.brokers.subscription import Subscription
from redrive.clock import Clock

# An age is found between these, in seconds, to within 1%.
_YOUNGEST, _OLDEST, _HALVINGS = 0.5, 3e8, 11


class _Backlog(NamedTuple):
    messages: int
    first_offset: int


async def _backlogs(cluster: Cluster, group: str, names: Collection[str]) -> dict[PartitionId, _Backlog]:
    topics = await cluster.topics(names)
    partitions = [partition for topic in topics.values() for partition in topic.partitions]
    commits = await cluster.commits(group, partitions) if partitions else {}
    starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
    found = {}
    # Only a commit about another topic of the same name makes it worth asking for.
    cluster_id = ""
    for partition in partitions:
        start, end = starts[partition], ends[partition]
        offset, metadata = commits.get(partition, (start, ""))
        stored = checkpoint.Checkpoint(offset, offset)
        with suppress(checkpoint.NewerFormat):
            stored = checkpoint.read(offset, metadata)
        topic = topics[partition[0]]
        if stored.cluster_id and stored.topic_id != topic.id:
            cluster_id = cluster_id or await cluster.identify()
        point = applied_to(stored, topic, cluster_id)
        if point is None or point.end > end:
            found[partition] = _Backlog(end - start, start)
        else:
            found[partition] = _Backlog(len(point.unfinished) + end - max(point.end, start), max(point.offset, start))
    return {partition: behind for partition, behind in found.items() if behind.messages}


async def measure_lag(cluster: Cluster, subscription: Subscription, clock: Clock, *, ages: bool) -> Lag:
    """As `Transport.lag`."""
    retries = [*retry_topics(subscription), *former_retry_topics(subscription)]
    # Commits are read before the ends, and the source before the retries, so a message on the move is seen.
    behind = await _backlogs(cluster, subscription.group, [subscription.name])
    behind |= await _backlogs(cluster, group_for(subscription, retries=True), retries)
    if not behind:
        return Lag(0, 0.0, 0.0)
    count = sum(found.messages for found in behind.values())
    if not ages:
        return Lag(count)
    oldest = await _ages(cluster, {partition: found.first_offset for partition, found in behind.items()}, clock.wall())
    settings = await cluster.settings({topic for topic, _ in behind})
    used = [age / retention_of(settings[topic]) for (topic, _), age in oldest.items() if topic in settings]
    return Lag(count, max(oldest.values()), max(used, default=None))


async def _ages(cluster: Cluster, offsets: Mapping[PartitionId, int], now: float) -> dict[PartitionId, float]:
    """The age of the record at each offset, found by bisection, since Kafka maps only times to offsets."""
    bounds = dict.fromkeys(offsets, (_YOUNGEST, _OLDEST))
    for _ in range(_HALVINGS):
        guesses = {partition: math.sqrt(low * high) for partition, (low, high) in bounds.items()}
        found = await cluster.first_since({partition: now - age for partition, age in guesses.items()})
        for partition, (low, high) in bounds.items():
            younger = 0 <= found[partition] <= offsets[partition]
            bounds[partition] = (low, guesses[partition]) if younger else (guesses[partition], high)
    return {partition: high for partition, (_, high) in bounds.items()}
