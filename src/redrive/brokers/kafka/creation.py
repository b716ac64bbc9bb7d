"""Creates topics that are as durable as the sources whose messages they will hold."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from confluent_kafka import KafkaError
from confluent_kafka.cimpl import NewTopic

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.options import Options

MIN_INSYNC = "min.insync.replicas"
RETENTION = "retention.ms"
_MAX_BYTES = "max.message.bytes"
_SEGMENT_BYTES = "segment.bytes"
# Room for failure headers on a record that only just fitted its source.
_HEADROOM = 16 * 2**10
_REPLICAS = 3


@dataclass(frozen=True, slots=True)
class TopicSpec:
    """A topic to create. It has at most `partitions`, and no more than its sources have."""

    name: str
    partitions: int
    settings: Mapping[str, str] = field(default_factory=dict)
    sources: Collection[str] = ()
    # Whether it needs every partition that its sources have, however many that is.
    follows_partitions: bool = False
    # Its max.message.bytes is no less than this, even if its sources' is.
    least_bytes: int = 0
    # Whether it keeps records for at least as long as its sources do.
    follows_retention: bool = False


@dataclass(frozen=True, slots=True)
class TopicState:
    """A topic as the cluster describes it."""

    name: str
    # The ids of the brokers that hold each partition.
    replicas: Sequence[Sequence[int]]
    # It is None if this user may not read the settings.
    settings: Mapping[str, str] | None
    # The operations that this user may perform, such as "READ". It is None if the cluster does not say.
    allowed: Collection[str] | None

    @property
    def replication(self) -> int:
        """The fewest replicas of any partition. One that is being moved has more for a while."""
        return min(map(len, self.replicas), default=1)

    def number(self, setting: str) -> int:
        """A setting's value, or 0 if it is unknown."""
        return int((self.settings or {}).get(setting) or 0)

    @property
    def retention(self) -> float:
        """The seconds for which it keeps a record, or 0 if this user may not read its settings."""
        return retention_of(self.settings) if self.settings else 0.0


def retention_of(settings: Mapping[str, str]) -> float:
    """The seconds for which a topic with these settings keeps a record. Compaction alone sets no limit."""
    kept = int(settings.get(RETENTION, -1))
    return math.inf if kept < 0 or "delete" not in settings.get("cleanup.policy", "delete") else max(kept, 1) / 1000


def as_retention_ms(seconds: float) -> str:
    """The value of retention.ms that keeps a record for that long."""
    return "-1" if seconds == math.inf else str(min(round(seconds * 1000), 2**63 - 1))


async def describe(cluster: Cluster, names: Collection[str]) -> dict[str, TopicState]:
    """The state of those topics that exist, and that this user may see."""
    found = await cluster.descriptions(names, with_rights=True) if names else {}
    settings = await cluster.settings(found)
    return {
        name: TopicState(
            name,
            [[node.id for node in each.replicas] for each in sorted(topic.partitions, key=lambda each: each.id)],
            settings.get(name),
            {operation.name for operation in topic.authorized_operations or ()} or None,
        )
        for name, topic in found.items()
    }


async def create_topics(
    cluster: Cluster, options: Options, specs: Collection[TopicSpec], last_seen: Mapping[str, TopicState] | None = None
) -> dict[str, str]:
    """Creates the topics, and returns the reason for each refusal. `last_seen` stands in for deleted sources."""
    states = {**(last_seen or {}), **await describe(cluster, {name for spec in specs for name in spec.sources})}
    replicas = options.replication or max(_REPLICAS, await cluster.default_replication())
    requests = [_Request(spec, states, replicas, exact=bool(options.replication)) for spec in specs]
    refused = {}
    while requests:
        errors = await cluster.create([request.new_topic() for request in requests])
        failed = [(request, errors[request.name]) for request in requests if request.name in errors]
        requests = []
        for request, error in failed:
            if request.ask_for_less(error):
                requests.append(request)
            else:
                refused[request.name] = _explain(error)
    return refused


class _Request:
    """What we ask the cluster for. Only what exceeds the sources' own settings is given up if the cluster refuses."""

    def __init__(self, spec: TopicSpec, states: Mapping[str, TopicState], replicas: int, *, exact: bool) -> None:
        sources = [states[name] for name in spec.sources if name in states]
        self.name = spec.name
        partitions = max((len(each.replicas) for each in sources), default=spec.partitions)
        self._partitions = partitions if spec.follows_partitions else min(spec.partitions, partitions)
        self._fewest_replicas = max([replicas if exact else 1, *(each.replication for each in sources)])
        self._replicas = max(replicas, self._fewest_replicas)
        self._settings = dict(spec.settings)
        if in_sync := max((each.number(MIN_INSYNC) for each in sources), default=0):
            self._settings[MIN_INSYNC] = str(in_sync)
        if spec.follows_retention:
            longest = max([retention_of(spec.settings), *(each.retention for each in sources)])
            self._settings[RETENTION] = as_retention_ms(longest)
        self._source_bytes = max((each.number(_MAX_BYTES) for each in sources), default=0)
        size = min(max(self._source_bytes + _HEADROOM, spec.least_bytes), 2**31 - 1)
        if self._source_bytes:
            self._settings[_MAX_BYTES] = str(size)
        if _SEGMENT_BYTES in self._settings:
            # A record must fit in one segment.
            self._settings[_SEGMENT_BYTES] = str(max(int(self._settings[_SEGMENT_BYTES]), size))

    def new_topic(self) -> NewTopic:
        return NewTopic(self.name, self._partitions, self._replicas, config=self._settings)

    def ask_for_less(self, error: KafkaError) -> bool:
        """Gives up what the cluster refused. It returns False if that cannot be given up."""
        # Counting the brokers would miss those that are down for now, on which Kafka still places replicas.
        too_many = error.code() == KafkaError.INVALID_REPLICATION_FACTOR or (
            error.code() == KafkaError.POLICY_VIOLATION and "replication" in error.str().lower()
        )
        if too_many and self._replicas > self._fewest_replicas:
            self._replicas -= 1
            return True
        # Hosted services cap the size, each at its own figure. The source's size is known to be within the cap.
        if _MAX_BYTES in error.str() and int(self._settings.get(_MAX_BYTES, 0)) > self._source_bytes:
            self._settings[_MAX_BYTES] = str(self._source_bytes)
            return True
        # The size and age of segments only make compaction prompt, and some services fix them.
        tuning = [key for key in self._settings if key.startswith("segment.") and key in error.str()]
        for key in tuning:
            del self._settings[key]
        return bool(tuning)


def _explain(error: KafkaError) -> str:
    if error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED):
        return "this user may not create it. Grant it Create on that topic or, if the topic exists, Describe"
    return error.str().rstrip(".")
