"""Questions and orders to the cluster: about topics, offsets and groups."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from redrive.brokers.kafka.admin import CREATE_TIMEOUT, Admin, client_error
from redrive.brokers.kafka.failover import DENIED, TIMEOUT
from redrive.brokers.kafka.fetched import Commit, PartitionId
from redrive.brokers.kafka.offset_reader import OffsetReader
from redrive.brokers.kafka.options import Options
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

# A stock cluster takes 9 s to replace a dead leader, and longer if that node was also its controller.
_ELECTION_TIMEOUT = 20.0
_ABSENT = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.TOPIC_EXCEPTION)
# Besides the client's own codes, which are negative.
_TRANSIENT = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_CONTROLLER,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
)


@dataclass(frozen=True, slots=True)
class Topic:
    """A topic as the cluster describes it now."""

    name: str
    # It changes when a topic is deleted and made again.
    id: str
    partition_count: int
    # The partitions that have no leader now.
    offline: frozenset[PartitionId] = field(default=frozenset(), compare=False)

    @property
    def partitions(self) -> list[PartitionId]:
        """All of its partitions."""
        return [(self.name, number) for number in range(self.partition_count)]


class Cluster:
    """The cluster's topics, offsets and groups. Each method answers within seconds, or raises `BrokerUnreachable`."""

    def __init__(self, options: Options, health: Health, clock: Clock) -> None:
        self._options = options
        self._clock = clock
        self._admin = Admin(options, health, clock)
        self._created: set[str] = set()
        self._offset_readers: dict[str, OffsetReader] = {}
        self.unreachable = self._admin.unreachable
        self.default_replication = self._admin.default_replication
        self.identify = self._admin.identify

    async def open(self) -> None:
        """Connects."""
        await self._admin.open()

    async def close(self) -> None:
        """Ends every client."""
        await self._admin.close()
        readers, self._offset_readers = self._offset_readers.values(), {}
        await asyncio.gather(*(reader.close() for reader in readers))

    def has_created(self, name: str) -> bool:
        """Whether this process created the topic."""
        return name in self._created

    async def topic_names(self) -> frozenset[str]:
        """The name of every topic that we may see."""
        try:
            # The client has no form of this call that does not block.
            listed = await asyncio.to_thread(self._admin.require_open().list_topics, timeout=TIMEOUT)
        except KafkaException as raised:
            raise self.unreachable(raised.args[0]) from None
        return frozenset(listed.topics)

    async def topics(self, names: Collection[str], *, must_see: bool = False) -> dict[str, Topic]:
        """The topics that exist, and that we may see. With `must_see`, one that we may not see is an error."""
        found = await self.descriptions(names, must_see=must_see)
        return {
            name: Topic(name, str(it.topic_id), len(it.partitions), offline_partitions(it))
            for name, it in found.items()
        }

    async def descriptions(
        self, names: Collection[str], *, with_rights: bool = False, must_see: bool = False
    ) -> dict[str, Any]:
        """The client's own `TopicDescription` of each topic that exists, and that we may see."""
        wanted = TopicCollection(list(set(names)))
        described = await self._admin.ask(
            lambda client: client.describe_topics(
                wanted, request_timeout=TIMEOUT, include_authorized_operations=with_rights
            )
        )
        found = {}
        for name, answer in described.items():
            if not isinstance(answer, KafkaError):
                found[name] = answer
                self._admin.known_topic = name
            elif must_see and answer.code() in DENIED:
                raise ConfigError(f"Kafka does not allow this user to see {name!r}. Grant it Read on that topic.")
            elif answer.code() not in _ABSENT:
                raise self.unreachable(answer)
        return found

    async def settings(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """The settings of those topics whose settings we may read."""
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in set(names)]
        if not resources:
            return {}
        described = await self._admin.ask(lambda client: client.describe_configs(resources, request_timeout=TIMEOUT))
        return {
            resource.name: {key: entry.value for key, entry in answer.items()}
            for resource, answer in described.items()
            if not isinstance(answer, KafkaError)
        }

    async def create(self, topics: list[NewTopic]) -> dict[str, KafkaError]:
        """Creates the topics and waits until they can be used. Returns the broker's reason for each refusal."""
        answers = await self._admin.ask_once(
            lambda client: client.create_topics(
                topics, request_timeout=CREATE_TIMEOUT, operation_timeout=CREATE_TIMEOUT
            )
        )
        refused = self._refusals(answers, already_done=KafkaError.TOPIC_ALREADY_EXISTS)
        made = answers.keys() - refused.keys()
        self._created |= made
        await self._until_usable(dict.fromkeys(made, 1))
        return refused

    async def grow(self, counts: Mapping[str, int]) -> None:
        """Adds partitions until each topic has its count. A topic is left as it is if the broker refuses."""
        requests = [NewPartitions(name, count) for name, count in counts.items()]
        answers = await self._admin.ask_once(
            lambda client: client.create_partitions(
                requests, request_timeout=CREATE_TIMEOUT, operation_timeout=CREATE_TIMEOUT
            )
        )
        refused = self._refusals(answers, already_done=KafkaError.INVALID_PARTITIONS)
        await self._until_usable({name: count for name, count in counts.items() if name not in refused})

    async def starts(self, partitions: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """The first offset of each partition."""
        return await self._offsets(dict.fromkeys(partitions, OffsetSpec.earliest()))  # type: ignore[no-untyped-call]

    async def ends(self, partitions: Iterable[PartitionId], *, stable: bool = False) -> dict[PartitionId, int]:
        """The offset after each partition's last. With `stable`, each ends before its first open transaction."""
        return await self._offsets(dict.fromkeys(partitions, OffsetSpec.latest()), stable=stable)  # type: ignore[no-untyped-call]

    async def first_since(self, times: Mapping[PartitionId, float]) -> dict[PartitionId, int]:
        """The first offset of each that is stamped with its epoch time or later; -1 where there is none."""
        since = OffsetSpec.for_timestamp
        return await self._offsets({partition: since(int(at * 1000)) for partition, at in times.items()})

    async def assigned(self, group: str, topic: str) -> set[PartitionId] | None:
        """The partitions that have an owner, or `None` during a rebalance or if the cluster cannot say."""
        found = await self._describe_group(group, topic)
        if isinstance(found, KafkaError) or found.state != ConsumerGroupState.STABLE:
            return None
        return {(each.topic, each.partition) for member in found.members for each in member.assignment.topic_partitions}

    async def commits(self, group: str, partitions: Iterable[PartitionId]) -> dict[PartitionId, Commit]:
        """The committed offset and metadata of each partition that has a commit."""
        self._admin.require_open()
        if group not in self._offset_readers:
            self._offset_readers[group] = OffsetReader(
                lambda: self._options.build(Consumer, self._options.reader(group)), self._clock
            )
        with self._explaining(f"read the offsets of the group {group!r}"):
            return await self._offset_readers[group].commits(list(partitions))

    async def has_members(self, group: str, topic: str) -> bool:
        """Whether the group has members. It is true also if Kafka will not say."""
        answer = await self._describe_group(group, topic)
        if isinstance(answer, KafkaError):
            return answer.code() != KafkaError.GROUP_ID_NOT_FOUND
        return bool(answer.members)

    def _refusals(self, answers: Mapping[str, Any], *, already_done: int) -> dict[str, KafkaError]:
        refused = {}
        for name, answer in answers.items():
            if isinstance(answer, KafkaError) and answer.code() != already_done:
                if _is_transient(answer):
                    raise self.unreachable(answer)
                refused[name] = answer
        return refused

    async def _until_usable(self, counts: Mapping[str, int]) -> None:
        deadline = self._clock.now() + CREATE_TIMEOUT
        while counts:
            topics = await self.topics(counts)
            if all(name in topics and topics[name].partition_count >= count for name, count in counts.items()):
                # A broker shows a partition before it leads it. A producer's first batch would then be refused, and
                # its second might be stored. Only a leader tells a partition's end.
                with suppress(BrokerUnreachable, ConfigError):
                    await self.ends(partition for topic in topics.values() for partition in topic.partitions)
                return
            if self._clock.now() > deadline:
                raise BrokerUnreachable(f"Kafka at {self._options.servers} has yet to show the topics that it created")
            await asyncio.sleep(0.02)

    async def _describe_group(self, group: str, topic: str) -> Any:
        """The group's description, or a `KafkaError`.

        The admin client can abort the process if it waits for a coordinator that is down (librdkafka issue 4605). So it
        is asked only once, and only when the coordinator has just answered a consumer about `topic`.
        """
        try:
            await self.commits(group, [(topic, 0)])
        except (BrokerUnreachable, ConfigError):
            return KafkaError(KafkaError.COORDINATOR_NOT_AVAILABLE)
        answers = await self._admin.ask_once(
            lambda client: client.describe_consumer_groups([group], request_timeout=TIMEOUT)
        )
        if client_error(answer := answers[group]) is not None:
            await self._admin.renew()
        return answer

    async def _offsets(self, wanted: Mapping[PartitionId, Any], *, stable: bool = False) -> dict[PartitionId, int]:
        request = {TopicPartition(*partition): which for partition, which in wanted.items()}
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED

        def ask(client: AdminClient) -> Any:
            return client.list_offsets(request, isolation_level=level, request_timeout=TIMEOUT)

        deadline = self._clock.now() + _ELECTION_TIMEOUT
        while request:
            try:
                with self._explaining("read a topic's offsets"):
                    answers = await self._admin.ask_until_answered(ask, _offset_error)
                return {(asked.topic, asked.partition): answer.offset for asked, answer in answers.items()}
            except BrokerUnreachable:
                # While the cluster answers and still names a leader, it is about to elect another.
                topics = await self.topics({name for name, _ in wanted})
                if offline := [
                    partition for topic in topics.values() for partition in topic.offline if partition in wanted
                ]:
                    raise BrokerUnreachable(no_leader(offline)) from None
                if self._clock.now() > deadline or any(name not in topics for name, _ in wanted):
                    raise
        return {}

    @contextmanager
    def _explaining(self, purpose: str) -> Iterator[None]:
        """Turns the client's errors into ours."""
        try:
            yield
        except KafkaException as raised:
            if raised.args[0].code() in DENIED:
                raise ConfigError(f"Kafka does not allow this user to {purpose}. Grant it Describe and Read.") from None
            raise self.unreachable(raised.args[0]) from None


def spell(partitions: Iterable[PartitionId]) -> str:
    """The partitions' names, for a message."""
    return ", ".join(f"{topic}[{number}]" for topic, number in sorted(partitions))


def no_leader(partitions: Iterable[PartitionId]) -> str:
    """The sentence which says that the partitions have no leader."""
    return f"Kafka has no leader for {spell(partitions)}, since no broker with an up-to-date replica is running"


def _offset_error(answer: Any) -> KafkaError | None:
    if isinstance(answer, KafkaError):
        return answer
    # This is how the client says that the leader did not answer.
    return KafkaError(KafkaError.LEADER_NOT_AVAILABLE) if answer.offset == OFFSET_INVALID else None


def offline_partitions(topic: Any) -> frozenset[PartitionId]:
    """Those partitions of the client's `TopicDescription` that have no leader."""
    return frozenset((topic.name, each.id) for each in topic.partitions if not each.leader or each.leader.id < 0)


def _is_transient(error: KafkaError) -> bool:
    return error.code() < 0 or error.code() in _TRANSIENT
