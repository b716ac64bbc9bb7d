"""Questions and orders to the cluster: about topics, offsets and groups."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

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
from confluent_kafka.admin import ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from redrive.brokers.kafka.admin import CREATE_TIMEOUT, Admin, answers
from redrive.brokers.kafka.failover import TIMEOUT, Failover
from redrive.brokers.kafka.onlooker import Onlooker
from redrive.brokers.kafka.options import Options
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_K = TypeVar("_K")
# A topic and a partition number.
Place = tuple[str, int]

# A stock cluster takes 9 s to replace a dead leader, and longer if that node was also its controller.
_ELECTION_TIMEOUT = 20.0
_ABSENT = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.TOPIC_EXCEPTION)
_DENIED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
# Besides the client's own codes, which are negative.
_PASSING = (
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
    name: str
    # It changes when a topic is deleted and made again.
    id: str
    partitions: int
    # The partitions that have no leader now.
    offline: frozenset[Place] = field(default=frozenset(), compare=False)

    @property
    def places(self) -> list[Place]:
        return [(self.name, number) for number in range(self.partitions)]


class Cluster:
    """Every question is answered within seconds, or raises `BrokerUnreachable`."""

    def __init__(self, options: Options, health: Health) -> None:
        self._options = options
        self._admin = Admin(options, health)
        # The topics that this process has created.
        self.created: set[str] = set()
        self._onlookers: dict[str, Onlooker] = {}
        self.unreachable = self._admin.unreachable
        self.default_replication = self._admin.default_replication
        self.identify = self._admin.identify

    @property
    def id(self) -> str:
        """The cluster's id as of a moment ago. `identify` asks for it now."""
        return self._admin.cluster_id

    async def open(self) -> None:
        await self._admin.open()

    async def close(self) -> None:
        self._admin.retire()
        onlookers, self._onlookers = self._onlookers.values(), {}
        await asyncio.gather(self._admin.release(), *(each.close() for each in onlookers))

    async def topics(self, names: Collection[str], *, must_see: bool = False) -> dict[str, Topic]:
        """Those that exist, and that we may see. With `must_see`, one that we may not see is an error."""
        found = await self.descriptions(names, must_see=must_see)
        return {name: Topic(name, str(it.topic_id), len(it.partitions), _offline(it)) for name, it in found.items()}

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
            elif must_see and answer.code() in _DENIED:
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
        """Returns once they can be used, with the broker's reason for each that it would not create."""
        asked = self._admin.client.create_topics(
            topics, request_timeout=CREATE_TIMEOUT, operation_timeout=CREATE_TIMEOUT
        )
        refused = {}
        for name, answer in (await answers(asked)).items():
            if isinstance(answer, KafkaError) and answer.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                if _is_passing(answer):
                    raise self.unreachable(answer)
                refused[name] = answer
        made, deadline = asked.keys() - refused.keys(), time.monotonic() + CREATE_TIMEOUT
        self.created |= made
        while made and len(await self.topics(made)) < len(made):
            if time.monotonic() > deadline:
                raise BrokerUnreachable(f"Kafka at {self._options.servers} has yet to show the topics that it created")
            await asyncio.sleep(0.02)
        return refused

    async def starts(self, places: Iterable[Place]) -> dict[Place, int]:
        return await self._offsets(dict.fromkeys(places, OffsetSpec.earliest()))  # type: ignore[no-untyped-call]

    async def ends(self, places: Iterable[Place], *, stable: bool = False) -> dict[Place, int]:
        """With `stable`, each ends before its first open transaction."""
        return await self._offsets(dict.fromkeys(places, OffsetSpec.latest()), stable=stable)  # type: ignore[no-untyped-call]

    async def first_since(self, times: Mapping[Place, float]) -> dict[Place, int]:
        """The first offset of each that is stamped with its epoch time or later; -1 where there is none."""
        since = OffsetSpec.for_timestamp
        return await self._offsets({place: since(int(at * 1000)) for place, at in times.items()})

    async def assigned(self, group: str, topic: str) -> set[Place] | None:
        """The partitions that have an owner, or `None` during a rebalance or if the cluster cannot say."""
        found = await self._describe(group, topic)
        if isinstance(found, KafkaError) or found.state != ConsumerGroupState.STABLE:
            return None
        return {(each.topic, each.partition) for member in found.members for each in member.assignment.topic_partitions}

    async def commits(self, group: str, places: Iterable[Place]) -> dict[Place, tuple[int, str]]:
        """The offset and metadata of those that have a commit."""
        self._admin.require_open()
        if group not in self._onlookers:
            self._onlookers[group] = Onlooker(lambda: self._options.build(Consumer, self._options.reader(group)))
        onlooker = self._onlookers[group]
        ask = partial(onlooker.commits, list(places))
        return await self._insist(onlooker.failover, ask, f"read the offsets of the group {group!r}")

    async def has_members(self, group: str, topic: str) -> bool:
        """True also if Kafka will not say."""
        answer = await self._describe(group, topic)
        if isinstance(answer, KafkaError):
            return answer.code() != KafkaError.GROUP_ID_NOT_FOUND
        return bool(answer.members)

    async def _describe(self, group: str, topic: str) -> Any:
        """The admin client can abort the process if it waits for a coordinator that is down (librdkafka issue 4605).

        So it is asked only once, and only when the coordinator has just answered a consumer about `topic`.
        """
        try:
            await self.commits(group, [(topic, 0)])
        except (BrokerUnreachable, ConfigError):
            return KafkaError(KafkaError.COORDINATOR_NOT_AVAILABLE)
        answer = (await answers(self._admin.client.describe_consumer_groups([group], request_timeout=TIMEOUT)))[group]
        if isinstance(answer, KafkaError) and answer.code() < 0:
            await self._admin.renew()
        return answer

    async def _offsets(self, wanted: Mapping[Place, Any], *, stable: bool = False) -> dict[Place, int]:
        request = {TopicPartition(*place): which for place, which in wanted.items()}
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED

        async def ask() -> dict[Place, int]:
            asked = self._admin.client.list_offsets(request, isolation_level=level, request_timeout=TIMEOUT)
            found = {}
            for place, answer in (await answers(asked)).items():
                if isinstance(answer, KafkaError):
                    raise KafkaException(answer)
                if answer.offset == OFFSET_INVALID:  # This is how the client says that the leader did not answer.
                    raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
                found[place.topic, place.partition] = answer.offset
            return found

        deadline = time.monotonic() + _ELECTION_TIMEOUT
        while request:
            try:
                return await self._insist(self._admin.failover, ask, "read a topic's offsets")
            except BrokerUnreachable:
                # While the cluster answers and still names a leader, it is about to elect another.
                topics = await self.topics({name for name, _ in wanted})
                if offline := [place for topic in topics.values() for place in topic.offline if place in wanted]:
                    raise BrokerUnreachable(no_leader(offline)) from None
                if time.monotonic() > deadline or any(name not in topics for name, _ in wanted):
                    raise
        return {}

    async def _insist(self, failover: Failover, ask: Callable[[], Awaitable[_K]], purpose: str) -> _K:
        """Every error but a refusal is tried again, since a topic or group can be without a leader for a moment."""

        async def attempt() -> _K:
            try:
                return await ask()
            except KafkaException as raised:
                if raised.args[0].code() in _DENIED:
                    raise ConfigError(
                        f"Kafka does not allow this user to {purpose}. Grant it Describe and Read."
                    ) from None
                raise

        try:
            return await failover.ask(attempt)
        except KafkaException as raised:
            raise self.unreachable(raised.args[0]) from None


def spell(places: Iterable[Place]) -> str:
    return ", ".join(f"{topic}[{number}]" for topic, number in sorted(places))


def no_leader(places: Iterable[Place]) -> str:
    return f"Kafka has no leader for {spell(places)}, since no broker with an up-to-date replica is running"


def _offline(topic: Any) -> frozenset[Place]:
    return frozenset((topic.name, each.id) for each in topic.partitions if not each.leader or each.leader.id < 0)


def _is_passing(error: KafkaError) -> bool:
    return error.code() < 0 or error.code() in _PASSING
