"""What a receiver asks the cluster about its group, and what it leaves for the receiver that replaces it."""

import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

from confluent_kafka import Consumer

from redrive.brokers.kafka.cluster import Cluster, Topic
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.starting import (
    PartitionState,
    missing_commit_warnings,
    original_partitions,
    starting_points,
)
from redrive.brokers.kafka.fetched import Commit, PartitionId
from redrive.brokers.kafka.names import former_retry_topics, group_for, retry_topics, topic_for
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.topology import Topology
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health


class Member(NamedTuple):
    """A client that is ready to join the group, and the topics that it is to read."""

    consumer: Consumer
    topics: Mapping[str, Topic]
    # Whether it has a static id that redrive chose, and that no other process has.
    has_own_static_id: bool


class ConsumerGroup:
    """One consumer's view of the group that reads its source, or else its retry topics."""

    def __init__(
        self,
        cluster: Cluster,
        topology: Topology,
        options: Options,
        health: Health,
        subscription: Subscription,
        *,
        retries: bool,
    ) -> None:
        self.name = group_for(subscription, retries=retries)
        self.reads_retries = retries
        self.max_bytes = subscription.max_bytes
        self._cluster = cluster
        self._topology = topology
        self._options = options
        self._health = health
        self._subscription = subscription
        self._needed = retry_topics(subscription) if retries else [subscription.name]
        # These are read if they exist when a member joins.
        self._former = former_retry_topics(subscription) if retries else []
        # Where a new group begins under auto.offset.reset=latest, by topic id and partition number.
        self._first_offsets: dict[tuple[str, int], int] = {}
        # For each partition that we gave up: the last commit that was confirmed, and all that we knew by then.
        self._unsaved: dict[PartitionId, tuple[Commit | None, Checkpoint]] = {}
        self._checks_for_unowned = 2 if options.may_leave_unowned else 0

    async def connect(self, *, first: bool) -> Member:
        """Builds the client for a receiver. `first` means that this process has had no other in the group."""
        if not (topics := await self.find_topics(self._former)):
            raise ConfigError(self.describe_missing(topics))
        if first and self._options.starts_at_end and not self.reads_retries and not self._subscription.matched:
            await self._note_ends(topics[self._subscription.name])
        static_id = self._options.static_id(topics, first=first)
        consumer = await self._options.connect(Consumer, self._options.member(self.name, self._needed[0], static_id))
        return Member(consumer, topics, static_id is not None)

    async def find_topics(self, others: Collection[str]) -> dict[str, Topic]:
        """The needed topics and the `others`, as far as they exist. It makes deleted ones again where it may."""
        names = [*self._needed, *others]
        found = await self._cluster.topics(names)
        if self.describe_missing(found) and await self._topology.repair(self._subscription):
            found = await self._cluster.topics(names)
        return {name: found[name] for name in names if name in found}

    def topics_to_watch(self, joined: Collection[str], *, thorough: bool) -> list[str]:
        """The joined topics, and the retry topics that have or, if `thorough`, may have been made since.

        A delayed message's first consumer makes retry topics, and every member must then read them.
        """
        added = [name for name in self._former if name not in joined and (thorough or self._topology.has_seen(name))]
        return [*joined, *added]

    def describe_missing(self, found: Collection[str]) -> str:
        """A sentence that names the needed topics that were not found, or "" if all were."""
        missing = [repr(name) for name in self._needed if name not in found]
        return f"Kafka no longer has the topic {', '.join(missing)}." if missing else ""

    async def has_unowned_partitions(self, topics: Mapping[str, Topic]) -> bool:
        """Whether our predecessor left partitions with no owner. It stops asking once it knows.

        A cooperative member gives partitions up, and then asks for the rebalance that passes them on. If it dies
        between the two and comes back under its static id, nobody ever asks. Leaving the group does.
        """
        if not self._checks_for_unowned or (owned := await self._cluster.assigned(self.name, self._needed[0])) is None:
            return False
        unowned = any(partition not in owned for topic in topics.values() for partition in topic.partitions)
        # They are also unowned for as long as an ordinary hand-over takes, which is seldom two checks.
        self._checks_for_unowned = self._checks_for_unowned - 1 if unowned else 0
        return unowned and not self._checks_for_unowned

    async def look_up(
        self, joined: Mapping[str, Topic], partitions: Collection[PartitionId]
    ) -> dict[PartitionId, PartitionState]:
        """The state of each partition that has a leader. `joined` are the topics as the member first saw them."""
        topics = await self._cluster.topics({name for name, _ in partitions})
        if any(name not in topics or topics[name].id != joined[name].id for name, _ in partitions):
            # The receiver is about to notice this too, and end.
            raise BrokerUnreachable("Its topic has been deleted or replaced")
        if not (online := [partition for partition in partitions if partition not in topics[partition[0]].offline]):
            return {}
        cluster_id = await self._cluster.identify()
        commits = await self._cluster.commits(self.name, [it for topic in topics.values() for it in topic.partitions])
        originals = {name: original_partitions(topic, commits) for name, topic in topics.items()}
        starts, ends = await self._cluster.starts(online), await self._cluster.ends(online)
        states = {}
        for partition in online:
            topic, commit, start, end = topics[partition[0]], commits.get(partition), starts[partition], ends[partition]
            first = max(start, min(self._first_offsets.get((topic.id, partition[1]), 0), end))
            confirmed, unsaved = self._unsaved.get(partition, (None, None))
            known = unsaved if confirmed == commit else None
            states[partition] = PartitionState(
                topic, cluster_id, start, end, commit, first, originals[topic.name], known
            )
        return states

    def starting_points(self, states: Mapping[PartitionId, PartitionState]) -> dict[PartitionId, Checkpoint]:
        """Where to begin on each partition. It warns of whatever is skipped, lost or repeated."""
        if not self.reads_retries:
            # Dead-letter topics outlast a group's offsets, so a group that had none has not run before.
            is_new = self._cluster.has_created(topic_for(self._subscription, "error"))
            for warning in missing_commit_warnings(self.name, states, new_group=is_new):
                self.warn(warning)
        most_running = self._subscription.concurrency * self._subscription.batch_size
        return starting_points(states, most_running, self.warn)

    def keep_unsaved(self, partition: PartitionId, confirmed: Commit | None, known: Checkpoint) -> None:
        """Remembers `known`, from which work goes on if the partition comes back with `confirmed` still its commit."""
        self._unsaved[partition] = (confirmed, known)

    def warn(self, text: str) -> None:
        """Logs a warning."""
        self._health.note(text, warning=True)

    async def _note_ends(self, source: Topic) -> None:
        """Records where a new group begins under `latest`, so that what is published while it joins is not skipped."""
        ends = await self._cluster.ends(set(source.partitions) - source.offline)
        # A partition that has no leader begins wherever it ends when it gets one.
        ends |= dict.fromkeys(source.offline, sys.maxsize)
        self._first_offsets = {(source.id, number): end for (_, number), end in ends.items()}
