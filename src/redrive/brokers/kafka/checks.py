"""Finds the settings and missing rights that make a topic unfit for its purpose. No I/O."""

from collections.abc import Iterator, Sequence

from redrive.brokers.kafka.creation import TopicState
from redrive.brokers.kafka.names import topic_for
from redrive.brokers.kafka.parking import topic as parked
from redrive.brokers.port import Findings, Resource
from redrive.brokers.subscription import Subscription
from redrive.values import spell_duration

# The ACL operations that a consumer needs on a topic, by the topic's purpose.
_OPERATIONS = {
    "source": ["Read"],
    **{purpose: ["Write"] for purpose in ("invalid", "error")},
    **{purpose: ["Read", "Write"] for purpose in ("retry", "parked", "audit")},
}


def missing_rights(title: str, topic: TopicState, purpose: str) -> Iterator[str]:
    """A warning for each right that this user lacks. It is no fault, since the app may run as another user."""
    if topic.allowed and (lacking := [each for each in _OPERATIONS[purpose] if each.upper() not in topic.allowed]):
        yield f"{title} is closed to this user, so the consumer cannot use it. Grant it {' and '.join(lacking)} there."
    if topic.settings is None:
        yield (
            f"{title} has settings that this user may not read, so redrive can neither copy nor check its "
            "min.insync.replicas, size limit and retention. Grant it DescribeConfigs there."
        )


def check_retention(
    title: str, resource: Resource, topic: TopicState, subscriptions: Sequence[Subscription]
) -> Findings:
    """The ways in which the topic would delete messages that are still needed."""
    if resource.purpose == "parked":
        return Findings(list(parked.unsafe_settings(title, topic)))
    if resource.purpose == "audit":
        return Findings()
    settings = topic.settings or {}
    if "compact" in settings.get("cleanup.policy", ""):
        fault = (
            f"{title} is compacted, so it would drop failures that share a key and refuse those without one. "
            "Set its cleanup.policy to delete."
        )
        return Findings([fault])
    if (kept := int(settings.get("retention.ms", -1)) / 1000) < 0:
        return Findings()
    lifetime = f"{title} deletes messages after {spell_duration(kept)}"
    if resource.purpose != "retry":
        return Findings([], [f"{lifetime}. Set its retention.ms to -1 to keep dead letters."])
    if kept <= (longest := _longest_delay(resource.name, subscriptions)):
        return Findings([f"{lifetime}, before a delay of {spell_duration(longest)} ends. Raise retention.ms."])
    return Findings()


def _longest_delay(topic: str, subscriptions: Sequence[Subscription]) -> float:
    delays = (delay for each in subscriptions for delay in each.delays if topic_for(each, "retry", delay) == topic)
    return max(delays, default=0)
