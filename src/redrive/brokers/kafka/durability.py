"""Finds failure topics that would survive less than their source, and writes the commands that mend them."""

import json
import shlex
from collections.abc import Iterator, Sequence

from redrive.brokers.kafka.creation import MIN_INSYNC, RETENTION, TopicState, as_retention_ms
from redrive.values import spell_duration


def weaknesses(title: str, topic: TopicState, sources: Sequence[TopicState], servers: str) -> Iterator[str]:
    """Each way in which a topic is weaker than its sources. The last line of each is a shell command."""
    if not sources:
        return
    source = max(sources, key=lambda each: each.replication)
    if topic.replication < source.replication:
        yield (
            f"{title} has replication factor {topic.replication}, but {source.name!r} has {source.replication}, so a "
            "lost disk can destroy messages that were safe in their source. Add replicas with:\n"
            f"echo {shlex.quote(_reassignment(topic, source))} | kafka-reassign-partitions.sh "
            f"--bootstrap-server {shlex.quote(servers)} --execute --additional --reassignment-json-file /dev/stdin"
        )
    source = max(sources, key=lambda each: each.number(MIN_INSYNC))
    if 0 < (has := topic.number(MIN_INSYNC)) < (needs := source.number(MIN_INSYNC)):
        yield (
            f"{title} has {MIN_INSYNC}={has}, but {source.name!r} has {needs}, so a message can be confirmed with "
            "fewer copies than it had in its source. Once the topic has its replicas, raise it with:\n"
            + _alter_command(topic, f"{MIN_INSYNC}={needs}", servers)
        )


def early_expiry(title: str, topic: TopicState, sources: Sequence[TopicState], servers: str) -> Iterator[str]:
    """A warning like those of `weaknesses`, if a retry topic deletes records sooner than one of its sources does."""
    source = max(sources, key=lambda each: each.retention, default=None)
    if source and 0 < topic.retention < source.retention:
        yield (
            f"{title} deletes messages after {spell_duration(topic.retention)}, which is sooner than {source.name!r} "
            "does, so a long pause can lose retries and replays that were safe in their source. Keep them with:\n"
            + _alter_command(topic, f"{RETENTION}={as_retention_ms(source.retention)}", servers)
        )


def _alter_command(topic: TopicState, setting: str, servers: str) -> str:
    cluster, name = shlex.quote(servers), shlex.quote(topic.name)
    return f"kafka-configs.sh --bootstrap-server {cluster} --alter --topic {name} --add-config {setting}"


def _reassignment(topic: TopicState, source: TopicState) -> str:
    """A plan in which each partition keeps its brokers, and gains those of one of the source's partitions."""
    partitions = []
    for number, current in enumerate(topic.replicas):
        brokers = list(dict.fromkeys([*current, *source.replicas[number % len(source.replicas)]]))
        wanted = brokers[: max(source.replication, len(current))]
        partitions.append({"topic": topic.name, "partition": number, "replicas": wanted})
    return json.dumps({"version": 1, "partitions": partitions}, separators=(",", ":"))
