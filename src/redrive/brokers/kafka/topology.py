"""The topics that a consumer needs: their names, their settings, and how the cluster compares."""

import re
from collections.abc import Sequence

from confluent_kafka.cimpl import NewTopic

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.options import Options
from redrive.brokers.port import Findings, Resource
from redrive.brokers.records import Route
from redrive.brokers.subscription import Subscription, name_of
from redrive.errors import ConfigError
from redrive.values import spell_duration

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
NAME_RULE = "a Kafka topic's name is 1 to 249 ASCII letters, digits, '.', '_' and '-'"

# A retry waits in the first band that is no shorter than its delay. The names are fixed, so that the topics of an
# earlier policy can be asked for by name, and no other group's topic can be taken for one.
_BANDS = {
    **{f"{count}s": count for count in (1, 2, 5, 10, 30)},
    **{f"{count}m": count * 60 for count in (1, 2, 5, 10, 30)},
    **{f"{count}h": count * 3600 for count in (1, 2, 6, 12, 24)},
    "long": float("inf"),
}
# Room for failure headers on a record that only just fitted its source.
_HEADROOM = 16 * 2**10
# Dead letters are kept until someone decides otherwise, and retries for two weeks past their longest delay.
_KEEP = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_RETRY_MARGIN = 14 * 86400


def is_topic_name(name: str) -> bool:
    return _TOPIC_NAME.fullmatch(name) is not None


def topic_for(subscription: Subscription, route: Route, delay: float = 0.0) -> str:
    name = name_of(subscription.destination(route))
    if route != "retry" or subscription.retry or delay <= 0:
        return name
    return f"{name}.{next(band for band, longest in _BANDS.items() if delay <= longest)}"


def retry_topics(subscription: Subscription) -> list[str]:
    return list(dict.fromkeys(topic_for(subscription, "retry", delay) for delay in sorted((0, *subscription.delays))))


def former_retry_topics(subscription: Subscription) -> list[str]:
    """The other names that an earlier policy may have used."""
    base, current = subscription.default_name("retry"), retry_topics(subscription)
    names = [base, *(f"{base}.{band}" for band in _BANDS)]
    return [name for name in names if name not in current and is_topic_name(name)]


class Topology:
    def __init__(self, cluster: Cluster, options: Options) -> None:
        self._cluster = cluster
        self._options = options
        # Kept for the publisher, which may have to make a deleted topic again.
        self._planned: dict[str, Resource] = {}

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        _refuse_shared_readers(subscriptions)
        resources: dict[str, Resource] = {}
        for subscription in subscriptions:
            subscription.refuse_loops(name_of)
            for resource in self._needs(subscription):
                # A topic that is one consumer's source and another's destination keeps the destination's settings.
                if resource.name not in resources or resource.purpose != "source":
                    resources[resource.name] = resource
        self._planned |= resources
        return list(resources.values())

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        plan = self.plan(subscriptions)
        if not plan:
            return Findings()
        existing = await self._cluster.topics([resource.name for resource in plan])
        settings = await self._cluster.settings(existing)
        faults, notes = [], []
        for resource in plan:
            topic = f"The {resource.purpose} topic {resource.name!r}"
            if resource.name not in existing:
                faults.append(
                    f"{topic} does not exist, or this user may not see it. Create it, as with `redrive topology apply`."
                )
            elif resource.purpose == "source":
                continue
            elif (found := settings.get(resource.name)) is None:
                notes.append(f"{topic} may be compacted or expire its messages: this user may not read its settings.")
            elif "compact" in found.get("cleanup.policy", ""):
                faults.append(
                    f"{topic} is compacted, so it would drop failures that share a key and refuse those without one. "
                    "Set its cleanup.policy to delete."
                )
            elif (kept := int(found.get("retention.ms", -1)) / 1000) >= 0:
                longest = _longest_delay(resource.name, subscriptions)
                lifetime = f"{topic} deletes messages after {spell_duration(kept)}"
                if resource.purpose != "retry":
                    notes.append(f"{lifetime}. Set its retention.ms to -1 to keep dead letters.")
                elif kept <= longest:
                    faults.append(f"{lifetime}, before a delay of {spell_duration(longest)} ends. Raise retention.ms.")
        return Findings(faults, notes)

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        plan = {resource.name: resource for resource in self.plan(subscriptions)}
        existing = await self._cluster.topics(plan) if plan else {}
        missing = [resource for name, resource in plan.items() if name not in existing]
        sources = [resource for resource in missing if resource.purpose == "source"]
        refused = await self._cluster.create([self.new_topic(each.name) for each in sources]) if sources else {}
        if destinations := [resource for resource in missing if resource.purpose != "source"]:
            refused |= await self._create_destinations(destinations, subscriptions)
        if refused:
            return Findings([f"Kafka would not create the topic {name!r}: {why}." for name, why in refused.items()])
        return await self.check(subscriptions)

    def new_topic(self, name: str, partitions: int | None = None, largest: int | None = None) -> NewTopic:
        """With its planned settings, if it has any."""
        settings = dict(self._planned[name].settings) if name in self._planned else {}
        settings.pop("partitions", None)
        if largest:
            settings["max.message.bytes"] = str(min(largest + _HEADROOM, 2**31 - 1))
        count = min(partitions or self._options.partitions, self._options.partitions)
        return NewTopic(name, count, self._options.replication, config=settings)

    async def _create_destinations(
        self, resources: list[Resource], subscriptions: Sequence[Subscription]
    ) -> dict[str, str]:
        """Each has no more partitions than its source, and takes the largest record that its source does."""
        source_of = {resource.name: each.name for each in subscriptions for resource in self._needs(each)[1:]}
        sources = await self._cluster.topics(list(source_of.values()))
        source_settings = await self._cluster.settings(sources)
        topics = []
        for resource in resources:
            source = sources.get(source_of[resource.name])
            largest = source_settings.get(source_of[resource.name], {}).get("max.message.bytes", 0)
            topics.append(self.new_topic(resource.name, source.partitions if source else None, int(largest)))
        return await self._cluster.create(topics)

    def _needs(self, subscription: Subscription) -> list[Resource]:
        """The source comes first."""
        size: dict[str, object] = {"partitions": self._options.partitions}
        retention = {"retention.ms": str(round((max(subscription.delays, default=0) + _RETRY_MARGIN) * 1000))}
        resources = [
            Resource("topic", subscription.name, "source", size),
            *(Resource("topic", name, "retry", size | _KEEP | retention) for name in retry_topics(subscription)),
            Resource("topic", topic_for(subscription, "invalid"), "invalid", size | _KEEP),
            Resource("topic", topic_for(subscription, "error"), "error", size | _KEEP),
        ]
        read = [subscription.name, *retry_topics(subscription)]
        for resource in resources:
            if not is_topic_name(resource.name):
                way_out = "" if resource.purpose == "source" else f" Rename the group, or give {resource.purpose}=."
                raise ConfigError(f"{resource.name!r} cannot be the {resource.purpose} topic: {NAME_RULE}.{way_out}")
            if read.count(resource.name) > (resource.purpose in ("source", "retry")):
                raise ConfigError(
                    f"The consumer of {subscription.name!r} both reads {resource.name!r} and sends failures to it, "
                    "so they would loop. Give its source, retry and dead-letter topics different names."
                )
        return resources


def _longest_delay(topic: str, subscriptions: Sequence[Subscription]) -> float:
    delays = (delay for each in subscriptions for delay in each.delays if topic_for(each, "retry", delay) == topic)
    return max(delays, default=0)


def _refuse_shared_readers(subscriptions: Sequence[Subscription]) -> None:
    seen = set()
    for each in subscriptions:
        retries = [(topic, each.retry_group or each.group) for topic in retry_topics(each)]
        for topic, group in {(each.name, each.group), *retries}:
            if (topic, group) in seen:
                raise ConfigError(
                    f"Two consumers read the topic {topic!r} in the group {group!r}, so each would get only some of "
                    "its messages. Give one of them another group or retry topic."
                )
            seen.add((topic, group))
