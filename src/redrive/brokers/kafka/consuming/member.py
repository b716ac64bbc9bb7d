"""One stay in a consumer group: taking partitions on, routing their records, and handing them over."""

import asyncio
from collections.abc import Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from redrive.brokers.kafka.cluster import Cluster, Place, Topic, no_leader
from redrive.brokers.kafka.commits.adoption import Log, missing_commit_warnings, original_partitions, starting_points
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.ledger import Ledger
from redrive.brokers.kafka.consuming.committer import Committer
from redrive.brokers.kafka.consuming.inbox import Inbox
from redrive.brokers.kafka.consuming.partition import Flow, Partition
from redrive.brokers.kafka.consuming.poller import Poller
from redrive.brokers.kafka.fetched import offset_of
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.topology import topic_for
from redrive.brokers.subscription import Subscription
from redrive.brokers.wide_port import Listener
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_LAST_COMMIT_TIMEOUT = 5.0
_LEAVE_TIMEOUT = 3.0
_LOOK_AGAIN = 0.5
# No retry can mend these, so they stop the app.
_HOPELESS = {
    KafkaError.INVALID_SESSION_TIMEOUT: "Set session.timeout.ms within the broker's group.min.session.timeout.ms "
    "and group.max.session.timeout.ms",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Give partition.assignment.strategy the value that its other members use",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Grant this user Read on the group",
    KafkaError.FENCED_INSTANCE_ID: "Give each process its own group.instance.id",
    KafkaError.UNSUPPORTED_ASSIGNOR: "Name one of the broker's assignors in group.remote.assignor",
}
# The client mends these by itself, or the watch on the topics does.
_ROUTINE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC)


@dataclass(frozen=True, slots=True)
class Context:
    """What outlasts a member."""

    subscription: Subscription
    listener: Listener
    inbox: Inbox
    cluster: Cluster
    options: Options
    health: Health
    # Where a new group begins under auto.offset.reset=latest, by topic id and partition.
    start_at_end: dict[tuple[str, int], int] = field(default_factory=dict)
    # For each partition that we gave up: the last commit confirmed, and all that we knew by then.
    unsaved: dict[Place, tuple[tuple[int, str] | None, Checkpoint]] = field(default_factory=dict)


class Member:
    def __init__(
        self, context: Context, group: str, topics: Mapping[str, Topic], consumer: Consumer, *, seated: bool
    ) -> None:
        self.topics = topics
        # Set when only a new member can go on.
        self.spent = False
        self._context = context
        self._group = group
        self._seated = seated
        # Whether it leaves the group as it closes, which a static member does not.
        self.vacates = seated
        self._partitions: dict[Place, Partition] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._leaving = False
        self._subject = f"The consumer of {next(iter(topics))!r} in the group {group!r}"
        self._poller = Poller(consumer, list(topics), self, cooperative=context.options.cooperative)
        commits = f"The commits of {group!r} on {next(iter(topics))!r}"
        self.committer = Committer(self._poller, context.health, commits, context.options.service.commit_gap)
        self.committer.task.add_done_callback(self._ended)
        context.inbox.pollers.add(self._poller)

    async def leave(self, *, clean: bool = True, drain: bool = False, void: Collection[str] = ()) -> None:
        """With `drain` the engine is told first. `void` topics have been deleted, so nothing is committed there."""
        self._leaving = True
        for task in self._tasks:
            task.cancel()
        if drain:
            await self.withdrawn([place for place in self._partitions if place[0] in void], lost=True)
            await self.withdrawn(list(self._partitions), lost=False)
        else:
            partitions = list(self._partitions.values())
            self._context.inbox.remove(partitions)
            await self.committer.finish(partitions, _LAST_COMMIT_TIMEOUT, clean=clean)
            self._drop(partitions)
        self.committer.close()
        self._context.inbox.pollers.discard(self._poller)
        self._context.health.clear(self._subject)
        await self._poller.close(_LEAVE_TIMEOUT, vacate=self.vacates)

    # What the polling thread asks for.

    def received(self, records: list[Message], flows: Mapping[Place, Flow]) -> None:
        if any(map(Message.error, records)):
            for error, run in groupby(records, lambda record: record.error() is not None):
                if error:
                    for event in run:
                        self._noticed(event, flows)
                else:
                    self._route(list(run), flows)
        else:
            self._route(records, flows)
        self._context.inbox.arrived()

    def granted(self, places: list[Place]) -> None:
        if self._leaving:
            return
        source = self._context.subscription.name
        partitions = [Partition(place, self._group, self._warn, retry=place[0] != source) for place in places]
        self._partitions.update((partition.place, partition) for partition in partitions)
        self._context.health.clear(self._subject)
        self._spawn(self._adopt(partitions))

    async def withdrawn(self, places: list[Place], lost: bool) -> None:
        partitions = [self._partitions[place] for place in places if place in self._partitions]
        self._context.inbox.remove(partitions)
        for partition in partitions:
            partition.withdrawn = True
            # It cannot be committed any more, so a flush must not wait for it.
            partition.lost |= lost
        try:
            if active := [partition for partition in partitions if partition.active]:
                await self._context.listener.revoked(active, lost=lost)
        except Exception as error:
            self._context.inbox.fail(error)
        if not lost:
            await self.committer.finish(partitions, _LAST_COMMIT_TIMEOUT)
        self._drop(partitions)

    def broke(self, error: Exception) -> None:
        if isinstance(error, KafkaException):
            self._complain(error.args[0], fatal=True)
        else:
            self._context.inbox.fail(error)

    # Taking partitions on.

    async def _adopt(self, partitions: list[Partition]) -> None:
        """A partition that has no leader waits for one, and holds up no other."""
        health, subject = self._context.health, f"The start of {', '.join(map(str, partitions))} in {self._group!r}"
        try:
            while places := [partition.place for partition in partitions if not partition.withdrawn]:
                try:
                    logs = await self._look_up(places)
                except BrokerUnreachable as error:
                    health.report(subject, f"{self._subject} cannot read its offsets. {error}.")
                else:
                    if offline := set(places) - logs.keys():
                        health.report(subject, f"{self._subject} is waiting. {no_leader(offline)}.")
                    else:
                        health.clear(subject)
                    await self._open([each for each in partitions if each.place in logs and not each.withdrawn], logs)
                    partitions = [partition for partition in partitions if partition.place in offline]
                if partitions:
                    await asyncio.sleep(_LOOK_AGAIN)
        finally:
            health.clear(subject)

    async def _open(self, partitions: list[Partition], logs: Mapping[Place, Log]) -> None:
        context = self._context
        logs = {partition.place: logs[partition.place] for partition in partitions}
        source_logs = {place: log for place, log in logs.items() if place[0] == context.subscription.name}
        # Dead-letter topics outlast a group's offsets, so a group that had none has not run before.
        new_group = topic_for(context.subscription, "error") in context.cluster.created
        for warning in missing_commit_warnings(self._group, source_logs, new_group=new_group):
            self._warn(warning)
        points = starting_points(logs, context.subscription.concurrency, self._warn)
        for partition in partitions:
            point = points[partition.place]
            partition.ledger, partition.arrived = Ledger(point), point.offset
            self.committer.add(partition, logs[partition.place].commit)
        # A message may kill the process at once, so the broker must first know that the partition is open.
        await self.committer.flush()
        if partitions := [partition for partition in partitions if not partition.withdrawn]:
            for partition in partitions:
                partition.active = True
            context.listener.assigned(partitions)
            context.inbox.add(partitions, self._poller)

    async def _look_up(self, places: list[Place]) -> dict[Place, Log]:
        """Those that have no leader are left out."""
        context = self._context
        topics = await context.cluster.topics({name for name, _ in places})
        if any(name not in topics or topics[name].id != self.topics[name].id for name, _ in places):
            raise BrokerUnreachable("Its topic has been deleted or replaced")  # The reader is about to replace us.
        if not (places := [place for place in places if place not in topics[place[0]].offline]):
            return {}
        cluster_id = await context.cluster.identify()
        commits = await context.cluster.commits(self._group, [it for topic in topics.values() for it in topic.places])
        originals = {name: original_partitions(topic, commits) for name, topic in topics.items()}
        starts, ends = await context.cluster.starts(places), await context.cluster.ends(places)
        logs = {}
        for place in places:
            stored, unsaved = context.unsaved.get(place, (None, None))
            topic, commit, start, end = topics[place[0]], commits.get(place), starts[place], ends[place]
            first = max(start, min(context.start_at_end.get((topic.id, place[1]), 0), end))
            known = unsaved if stored == commit else None
            logs[place] = Log(topic, cluster_id, start, end, commit, first, originals[topic.name], known)
        return logs

    def _drop(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            partition.active = False
            if self._partitions.get(partition.place) is partition:
                del self._partitions[partition.place]
            if last := self.committer.remove(partition):
                self._context.unsaved[partition.place] = last
                partition.ledger.unfinished.clear()

    # Records and events.

    def _route(self, records: list[Message], flows: Mapping[Place, Flow]) -> None:
        topic: Any
        number: Any
        # Each record has its own copy of its topic's name, so comparing them is slow. A source's member has one topic.
        by_topic = groupby(records, Message.topic) if len(self.topics) > 1 else zip(self.topics, [records], strict=True)
        for topic, of_topic in by_topic:
            for number, run in groupby(of_topic, Message.partition):
                flow = flows.get((topic, number))
                if flow and flow.partition.flow is flow:
                    self._context.inbox.put(flow.partition, list(run))
                    self._context.health.clear(self._subject)

    def _noticed(self, event: Message, flows: Mapping[Place, Flow]) -> None:
        error = event.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            flow = flows.get((event.topic() or "", event.partition() or 0))
            if flow and flow.partition.flow is flow:
                # This is how the commit gets past transaction markers and aborted records at the log's end.
                flow.partition.reach(offset_of(event))
                self.committer.touch()
                self._context.health.clear(self._subject)
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            # The next member compares the commit with the log, and says what was lost.
            self.spent = True
        elif error.code() not in _ROUTINE:
            self._complain(error, fatal=error.fatal() or error.code() == KafkaError._FATAL)

    def _complain(self, error: KafkaError, *, fatal: bool) -> None:
        text = f"{self._subject} cannot go on: {self._context.options.without_secrets(error.str()).rstrip('.')}."
        if self._seated and error.code() == KafkaError.FENCED_INSTANCE_ID:
            # Nobody else has our seat, so the rival was a request of our own that the broker saw late.
            self.spent = True
        elif way_out := _HOPELESS.get(error.code()):
            self._context.inbox.fail(ConfigError(f"{text} {way_out}."))
        elif fatal:
            self._warn(f"{text} It joins again.")
            self.spent = True
        elif not self._leaving:
            self._context.health.report(self._subject, text)

    def _warn(self, text: str) -> None:
        self._context.health.note(text, warning=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._context.inbox.fail(error)
