"""Plans the topics that a consumer needs, compares them with the cluster, and creates those that are missing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from redrive.brokers.kafka.checks import check_retention, missing_rights
from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.creation import TopicSpec, TopicState, create_topics, describe
from redrive.brokers.kafka.durability import early_expiry, weaknesses
from redrive.brokers.kafka.names import (
    NAME_RULE,
    former_retry_topics,
    group_for,
    has_parked_topic,
    is_topic_name,
    retry_topics,
    topic_for,
)
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking import topic as parked
from redrive.brokers.port import HEARTBEAT_RETENTION, Findings, Log, Resource
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError, Unroutable

# Dead letters are kept until someone decides otherwise, and retries for at least two weeks past their delay.
_KEEP = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
LOG_SETTINGS = {
    "audit": {"cleanup.policy": "compact"},
    "control": {"cleanup.policy": "compact"},
    "journal": {"cleanup.policy": "delete"},
    # Retention takes only closed segments.
    "heartbeats": {"cleanup.policy": "delete", "retention.ms": str(HEARTBEAT_RETENTION * 1000), "segment.ms": "600000"},
}
_RETRY_MARGIN = 14 * 86400
_FOR_PARKING = ("parked", "audit")


def _log_topic(log: Log, error_topic: str) -> TopicSpec:
    """The topic for a log. An entry may hold an edited letter's body, so the error topic counts as a source."""
    return TopicSpec(log.name, 1, LOG_SETTINGS[log.kind], [log.source, error_topic])


class Topology:
    """Plans, checks and creates topics. With `declare` false, only `create_log` creates one."""

    def __init__(self, cluster: Cluster, options: Options, *, declare: bool, keeps_logs: bool) -> None:
        self._declare = declare
        # It is false with `--state`.
        self._keeps_logs = keeps_logs
        self._cluster = cluster
        self._options = options
        # All but the sources. Their settings are ours, so they are made again if they are deleted.
        self._owned: dict[str, TopicSpec] = {}
        # Every topic that this process has seen, as it last was.
        self._seen: dict[str, TopicState] = {}

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        """As `Transport.plan`."""
        _refuse_shared_readers(subscriptions)
        resources: dict[str, Resource] = {}
        for subscription in subscriptions:
            source, *destinations = self._needs(subscription)
            # A topic that is one consumer's source and another's destination keeps the destination's settings.
            resources.setdefault(source.name, source)
            for resource in destinations:
                resources[resource.name] = resource
                self._own(resource, source.name)
            self._owned[subscription.audit] = _log_topic(
                Log.of(subscription, "audit"), topic_for(subscription, "error")
            )
        return list(resources.values())

    async def check(self, subscriptions: Sequence[Subscription]) -> Findings:
        """Compares the plan with the cluster."""
        plan = self.plan(subscriptions)
        # These are checked only if they exist.
        others = {each.audit: ("audit", each.name) for each in subscriptions if is_topic_name(each.audit)}
        others |= {name: ("retry", each.name) for each in subscriptions for name in former_retry_topics(each)}
        existing = await self._describe([*(resource.name for resource in plan), *others])
        faults: list[str] = []
        notes: list[str] = []
        servers = self._options.servers
        optional = _optional_topics(subscriptions) | (_matched_sources(subscriptions) - existing.keys())
        for resource in plan:
            title = f"The {resource.purpose} topic {resource.name!r}"
            topic = existing.get(resource.name)
            if resource.name in optional and not (topic and _may_use(topic)):
                continue
            if topic is None:
                faults.append(
                    f"{title} does not exist, or this user may not see it. Create it, as with "
                    "`redrive topology TARGET apply`, or grant this user Describe on it."
                    f"{_other_way_out(resource.purpose)}"
                )
                continue
            notes += missing_rights(title, topic, resource.purpose)
            if resource.purpose != "source":
                found = check_retention(title, resource, topic, subscriptions)
                faults += found.faults
                sources = self._last_seen(self._owned[topic.name].sources)
                notes += [*found.notes, *weaknesses(title, topic, sources, servers)]
                if resource.purpose == "retry" and not found.faults:
                    notes += early_expiry(title, topic, sources, servers)
        for name, count in self._outgrown(subscriptions, existing).items():
            text = parked.too_few_partitions(name, len(existing[name].replicas), count)
            if name in optional:
                notes.append(text)
            else:
                faults.append(f"{text} {parked.WITHOUT_PARKING}")
        for name, (purpose, source) in others.items():
            if name in existing and not any(resource.name == name for resource in plan):
                notes += weaknesses(f"The {purpose} topic {name!r}", existing[name], self._last_seen([source]), servers)
        return Findings(faults, notes)

    async def apply(self, subscriptions: Sequence[Subscription]) -> Findings:
        """Creates what is missing, and then checks."""
        names = {resource.name: resource.purpose for resource in self.plan(subscriptions)}
        existing, optional = await self._describe(names), _optional_topics(subscriptions)
        not_ours = existing.keys() | _matched_sources(subscriptions)
        missing = {name: self._spec(name) for name in names if name not in not_ours and self._may_create(name)}
        # A consumer's retry topic is made after its source, so one that is there alone has outlived its source.
        deleted = {
            each.name: None
            for each in subscriptions
            if each.name in missing and each.name not in self._owned and each.default_name("retry") in existing
        }
        refused: list[str] = []
        while missing and not refused:
            # A topic copies settings from its sources, so it waits for them, unless they are waiting for it.
            ready = [spec for spec in missing.values() if missing.keys().isdisjoint(spec.sources)]
            specs = [missing.pop(spec.name) for spec in ready or list(missing.values())]
            reasons = await create_topics(self._cluster, self._options, specs, self._seen)
            refused = [
                f"Kafka would not create the topic {name!r}: {why}.{_other_way_out(names[name])}"
                for name, why in reasons.items()
                if name not in optional
            ]
        if refused:
            return Findings(refused)
        if outgrown := self._outgrown(subscriptions, existing):
            await self._cluster.grow(outgrown)
        findings = await self.check(subscriptions)
        return Findings(findings.faults, [*map(_made_again, deleted), *findings.notes])

    async def repair(self, subscription: Subscription) -> bool:
        """Makes deleted topics again, and grows the parked one. It returns False if this process may not declare."""
        if self._declare:
            await self.apply([subscription])
        return self._declare

    def plan_log(self, log: Log) -> None:
        """Notes the settings with which the log's topic is to be created, if it turns out to be missing."""
        self._owned.setdefault(log.name, _log_topic(log, f"{log.owner}.error"))

    async def create_log(self, log: Log) -> None:
        """Creates the log's topic, unless it exists."""
        self.plan_log(log)
        if await self._cluster.topics([log.name]):
            return
        spec = self._spec(log.name)
        if refused := await create_topics(self._cluster, self._options, [spec], self._seen):
            raise ConfigError(
                f"redrive keeps its {log.kind} log in the topic {log.name!r}, which Kafka would not create: "
                f"{refused[log.name]}. Create it with one partition, cleanup.policy={spec.settings['cleanup.policy']} "
                "and its source's replication."
            )

    async def find(self, name: str) -> TopicState:
        """The state of a topic that is about to be published to. A missing one is created if that is allowed."""
        while not (found := (await self._describe([name])).get(name)):
            if not self._may_create(name):
                raise Unroutable(
                    f"The topic {name!r} was deleted, or this user may no longer see it. redrive does not make it "
                    "again, since its settings could differ. Create it, or grant this user Describe on it"
                )
            if not self._declare:
                raise Unroutable(
                    f"The topic {name!r} does not exist, or this user may not see it. "
                    "Create it first, or grant this user Write on it"
                )
            if refused := await create_topics(self._cluster, self._options, [self._spec(name)], self._seen):
                raise Unroutable(f"The topic {name!r} does not exist, and Kafka would not create it: {refused[name]}")
        return found

    def has_seen(self, name: str) -> bool:
        """Whether this process has found or made the topic at some time."""
        return name in self._seen

    async def _describe(self, names: Collection[str]) -> dict[str, TopicState]:
        found = await describe(self._cluster, names)
        self._seen |= found
        return found

    def _own(self, resource: Resource, source: str) -> None:
        settings = {key: value for key, value in resource.settings.items() if key != "partitions"}
        sources = {source, *self._spec(resource.name).sources}
        spec = TopicSpec(resource.name, self._options.partitions, settings, sorted(sources))
        if resource.purpose == "parked":
            spec = replace(spec, follows_partitions=True, least_bytes=parked.LEAST_MESSAGE_BYTES)
        self._owned[resource.name] = replace(spec, follows_retention=resource.purpose == "retry")

    def _outgrown(self, subscriptions: Sequence[Subscription], existing: Mapping[str, TopicState]) -> dict[str, int]:
        """The parked topics that have fewer partitions than their sources, and how many each needs."""
        counts = {}
        for each in filter(has_parked_topic, subscriptions):
            source, topic = existing.get(each.name), existing.get(parked.parked_topic(each))
            if source and topic and len(topic.replicas) < len(source.replicas) and (each.parks or _may_use(topic)):
                counts[topic.name] = len(source.replicas)
        return counts

    def _spec(self, name: str) -> TopicSpec:
        return self._owned.get(name) or TopicSpec(name, self._options.partitions)

    def _may_create(self, name: str) -> bool:
        """Whether a missing topic may be created. Whoever deleted a source may want it back with their own settings."""
        return name in self._owned or name not in self._seen

    def _last_seen(self, names: Collection[str]) -> list[TopicState]:
        return [self._seen[name] for name in names if name in self._seen]

    def _needs(self, subscription: Subscription) -> list[Resource]:
        """The topics that the consumer needs, with its source first."""
        size: dict[str, object] = {"partitions": self._options.partitions}
        retention = {"retention.ms": str(round((max(subscription.delays, default=0) + _RETRY_MARGIN) * 1000))}
        resources = [
            Resource("topic", subscription.name, "source", size),
            *(Resource("topic", name, "retry", size | _KEEP | retention) for name in retry_topics(subscription)),
            Resource("topic", topic_for(subscription, "invalid"), "invalid", size | _KEEP),
            Resource("topic", topic_for(subscription, "error"), "error", size | _KEEP),
        ]
        if has_parked_topic(subscription):
            like_source = {"partitions": "as many as the source"}
            resources.append(
                Resource("topic", parked.parked_topic(subscription), "parked", like_source | parked.SETTINGS)
            )
        if subscription.parks and self._keeps_logs:
            resources.append(Resource("topic", subscription.audit, "audit", {"partitions": 1, **LOG_SETTINGS["audit"]}))
        read = [subscription.name, *retry_topics(subscription)]
        for resource in resources:
            if not is_topic_name(resource.name):
                option = "park_for=0" if resource.purpose in _FOR_PARKING else f"{resource.purpose}="
                way_out = "" if resource.purpose == "source" else f" Rename the group, or give {option}."
                raise ConfigError(f"{resource.name!r} cannot be the {resource.purpose} topic: {NAME_RULE}.{way_out}")
            if read.count(resource.name) > (resource.purpose in ("source", "retry")):
                raise ConfigError(
                    f"The consumer of {subscription.name!r} both reads {resource.name!r} and sends failures to it, "
                    "so they would loop. Give its source, retry and dead-letter topics different names."
                )
        return resources


def _optional_topics(subscriptions: Sequence[Subscription]) -> set[str]:
    """The parked topics that their consumers can do without."""
    return {parked.parked_topic(each) for each in subscriptions if has_parked_topic(each) and not each.parks}


def _matched_sources(subscriptions: Sequence[Subscription]) -> set[str]:
    """The sources that a pattern found. They may be deleted at any time, and are never made again."""
    return {each.name for each in subscriptions if each.matched}


def _may_use(topic: TopicState) -> bool:
    return not topic.allowed or {"READ", "WRITE"}.issubset(topic.allowed)


def _other_way_out(purpose: str) -> str:
    return f" Parking needs it, as a compacted topic. {parked.WITHOUT_PARKING}" if purpose in _FOR_PARKING else ""


def _made_again(source: str) -> str:
    return (
        f"The source topic {source!r} was missing though its retry topic exists, so it seems to have been deleted. "
        "It has been created with default settings, which may not be those that it had: "
        "check its partitions, replication, retention and cleanup.policy."
    )


def _refuse_shared_readers(subscriptions: Sequence[Subscription]) -> None:
    seen = set()
    for each in subscriptions:
        retries = [(topic, group_for(each, retries=True)) for topic in retry_topics(each)]
        for topic, group in {(each.name, each.group), *retries}:
            if (topic, group) in seen:
                raise ConfigError(
                    f"Two consumers read the topic {topic!r} in the group {group!r}, so each would get only some of "
                    "its messages. Give one of them another group or retry topic."
                )
            seen.add((topic, group))
