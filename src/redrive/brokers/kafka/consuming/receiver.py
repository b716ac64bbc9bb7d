"""One stay in a consumer group: taking partitions on, passing on their records, and handing them over."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from confluent_kafka import KafkaError, KafkaException, Message

from redrive.brokers.kafka.cluster import Topic, no_leader, spell
from redrive.brokers.kafka.commits.starting import PartitionState
from redrive.brokers.kafka.consuming.buffer import FetchBuffer
from redrive.brokers.kafka.consuming.committer import Committer
from redrive.brokers.kafka.consuming.group import ConsumerGroup, Member
from redrive.brokers.kafka.consuming.partition import Partition
from redrive.brokers.kafka.consuming.poller import Cursors, Poller
from redrive.brokers.kafka.fetched import PartitionId
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking.lot import KafkaLot
from redrive.brokers.kafka.parking.lots import Lots
from redrive.brokers.port import Listener, Receiver, TransportSettings
from redrive.brokers.records import Batch, Delivery, Shard
from redrive.brokers.shared.tasks import BackgroundTasks
from redrive.errors import BrokerUnreachable, ConfigError

# The records are already at hand, so a larger batch would save nothing and fall out of the processor's cache.
_BATCH = 500
_LOOK_UP_INTERVAL = 0.5
_WATCH_INTERVAL = 2.0
# Every so many turns, the watch asks for the retry topics that another process may have made.
_TURNS_BETWEEN_SEARCHES = 15
# No retry can mend these errors, so they stop the app.
_WAYS_OUT = {
    KafkaError.INVALID_SESSION_TIMEOUT: "Set session.timeout.ms within the broker's group.min.session.timeout.ms "
    "and group.max.session.timeout.ms",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Give partition.assignment.strategy the value that its other members use",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Grant this user Read on the group",
    KafkaError.FENCED_INSTANCE_ID: "Give each process its own group.instance.id",
    KafkaError.UNSUPPORTED_ASSIGNOR: "Name one of the broker's assignors in group.remote.assignor",
}
# The client mends these by itself, or the watch on the topics does.
_ROUTINE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC)


class KafkaReceiver(Receiver):
    """A member of a consumer group. It ends when its topics change or its client gives up."""

    def __init__(
        self,
        group: ConsumerGroup,
        member: Member,
        lots: Lots,
        listener: Listener,
        options: Options,
        settings: TransportSettings,
    ) -> None:
        self.group = group
        self._topics = member.topics
        self._has_own_static_id = member.has_own_static_id
        self._lots = lots
        self._listener = listener
        self._options = options
        self._health = settings.health
        self._clock = settings.clock
        # A partition is in one of these sets while its commit is being read and marked open.
        self._opening: list[set[PartitionId]] = []
        self._partitions: dict[PartitionId, Partition] = {}
        self._tasks = BackgroundTasks(listener.ended)
        self._needs_new_client = False
        # A static member that merely closes keeps its partitions.
        self._must_leave_group = member.has_own_static_id
        self._closing = False
        topic = next(iter(member.topics))
        self._subject = f"The consumer of {topic!r} in the group {group.name!r}"
        self._poller = Poller(member.consumer, list(member.topics), self, self._clock, cooperative=options.cooperative)
        self._buffer = FetchBuffer(self._poller, list(member.topics), group.max_bytes, listener.arrived)
        commits = f"The commits of {group.name!r} on {topic!r}"
        self._committer = Committer(self._poller, self._health, self._clock, commits, options.commit_gap)
        # This outlasts the other tasks, so that it can make the last commits.
        self._committing = BackgroundTasks(listener.ended)
        self._committing.start(self._committer.run())
        self._tasks.start(self._watch())

    async def fetch(self, count: int, size: int) -> Batch:
        if not self._buffer.has_records:
            return Batch()
        self._committer.touch()
        return self._buffer.take(min(count, _BATCH), size)

    def settle(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            delivery.shard.unfinished.pop(delivery.position, None)  # type: ignore[attr-defined]
        self._committer.touch()

    def annotate(self, delivery: Delivery) -> None:
        cast(Partition, delivery.shard).annotate(delivery)
        self._committer.touch()

    async def flush(self) -> None:
        await self._committer.flush()

    def pause(self, shard: Shard, paused: bool) -> None:
        (self._buffer.pause if paused else self._buffer.resume)(cast(Partition, shard))

    async def close(self, *, clean: bool) -> None:
        self._closing = True
        self._tasks.cancel()
        partitions = list(self._partitions.values())
        self._buffer.remove(partitions)
        await self._committer.finish(partitions, clean=clean)
        self._drop(partitions)
        self._committing.cancel()
        self._health.clear(self._subject)
        await asyncio.gather(self._poller.close(leave_group=self._must_leave_group), self._lots.close())

    # The next four methods are those of a `PollListener`.

    def on_records(self, records: list[Message], cursors: Cursors) -> None:
        if any(map(Message.error, records)):
            runs = [(are_events, list(run)) for are_events, run in itertools.groupby(records, _is_event)]
        else:
            runs = [(False, records)]
        for are_events, run in runs:
            if are_events:
                for event in run:
                    self._on_event(event, cursors)
            elif self._buffer.put(run, cursors):
                self._health.clear(self._subject)

    def on_assigned(self, ids: list[PartitionId]) -> None:
        if not self._closing:
            self._health.clear(self._subject)
            self._opening.append(wanted := set(ids))
            self._tasks.start(self._open_all(wanted))

    async def on_revoked(self, ids: list[PartitionId], lost: bool) -> None:
        for wanted in self._opening:
            wanted.difference_update(ids)
        partitions = [self._partitions[each] for each in ids if each in self._partitions]
        self._buffer.remove(partitions)
        for partition in partitions:
            # It cannot be committed any more, so a flush must not wait for it.
            partition.lost |= lost
        try:
            await (self._listener.lost if lost else self._listener.revoked)(partitions)
        except Exception as error:
            self._listener.ended(error)
        if not lost:
            await self._committer.finish(partitions, clean=True)
        self._drop(partitions)

    def on_failure(self, error: Exception) -> None:
        if isinstance(error, KafkaException):
            self._on_error(error.args[0], fatal=True)
        else:
            self._listener.ended(error)

    async def _open_all(self, wanted: set[PartitionId]) -> None:
        """Reads the partitions' commits and lots, and starts them. One that has no leader holds up no other."""
        subject = f"The start of {spell(wanted)} in {self.group.name!r}"
        try:
            while wanted:
                try:
                    states = await self.group.look_up(self._topics, sorted(wanted))
                    opened = await self._lots.open(states)
                except BrokerUnreachable as error:
                    self._health.report(subject, f"{self._subject} cannot read its offsets. {error}.")
                else:
                    if offline := wanted - states.keys():
                        self._health.report(subject, f"{self._subject} is waiting. {no_leader(offline)}.")
                    elif opened.obstacle:
                        self._health.report(subject, f"{self._subject} is waiting. {opened.obstacle}")
                    else:
                        self._health.clear(subject)
                    await self._open(
                        {each: states[each] for each in opened.lots if each in wanted}, opened.lots, wanted
                    )
                if wanted:
                    await asyncio.sleep(_LOOK_UP_INTERVAL)
        finally:
            self._opening = [other for other in self._opening if other is not wanted]
            self._health.clear(subject)

    async def _open(
        self,
        states: Mapping[PartitionId, PartitionState],
        lots: Mapping[PartitionId, KafkaLot | None],
        wanted: set[PartitionId],
    ) -> None:
        points = self.group.starting_points(states)
        opened = [Partition(each, point, self.group, self._clock) for each, point in points.items()]
        for partition in opened:
            self._partitions[partition.id] = partition
            self._committer.add(partition, states[partition.id].commit)
        # A message may kill the process at once, so the broker must first know that the partition is open.
        await self._committer.flush()
        if opened := [partition for partition in opened if partition.id in wanted]:
            held: dict[Shard, KafkaLot] = {each: lot for each in opened if (lot := lots[each.id])}
            for lot in held.values():
                self._tasks.start(lot.fence())
            self._listener.assigned(opened, held)
            self._buffer.add(opened)
        wanted.difference_update(states)

    def _drop(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            if self._partitions.get(partition.id) is partition:
                del self._partitions[partition.id]
                confirmed = self._committer.remove(partition)
                self.group.keep_unsaved(partition.id, confirmed, partition.checkpoint(closed=True))
                partition.unfinished.clear()

    def _on_event(self, event: Message, cursors: Cursors) -> None:
        error = cast(KafkaError, event.error())
        if error.code() == KafkaError._PARTITION_EOF:
            # This is how the commit gets past transaction markers and aborted records at the log's end.
            if self._buffer.reach_end(event, cursors):
                self._committer.touch()
                self._health.clear(self._subject)
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            # The next receiver compares the commit with the log, and says what was lost.
            self._needs_new_client = True
        elif error.code() not in _ROUTINE:
            self._on_error(error, fatal=error.fatal() or error.code() == KafkaError._FATAL)

    def _on_error(self, error: KafkaError, *, fatal: bool) -> None:
        text = f"{self._subject} cannot go on: {self._options.without_secrets(error.str()).rstrip('.')}."
        if self._has_own_static_id and error.code() == KafkaError.FENCED_INSTANCE_ID:
            # Nobody else has our id, so the rival was a request of our own that the broker saw late.
            self._needs_new_client = True
        elif way_out := _WAYS_OUT.get(error.code()):
            self._listener.ended(ConfigError(f"{text} {way_out}."))
        elif fatal:
            self.group.warn(f"{text} It joins again.")
            self._needs_new_client = True
        elif not self._closing:
            self._health.report(self._subject, text)

    async def _watch(self) -> None:
        """Ends the receiver when its topics change or it needs a new client.

        The client would carry its offsets over to a topic that is made again under the same name, and skip its start.
        """
        subject, topics = f"The search for {next(iter(self._topics))!r} by the group {self.group.name!r}", self._topics
        try:
            for turn in itertools.count(1):
                if missing := self.group.describe_missing(topics):
                    self._health.report(subject, missing)
                else:
                    self._health.clear(subject)
                await asyncio.sleep(_WATCH_INTERVAL)
                if await self.group.has_unowned_partitions(self._topics):
                    self._needs_new_client = self._must_leave_group = True
                with suppress(BrokerUnreachable):
                    names = self.group.topics_to_watch(self._topics, thorough=turn % _TURNS_BETWEEN_SEARCHES == 0)
                    topics = await self.group.find_topics(names)
                    self._must_leave_group |= bool(topics.keys() - self._topics.keys())
                    if self._needs_new_client or topics != self._topics:
                        return await self._end(topics)
        finally:
            self._health.clear(subject)

    async def _end(self, topics: Mapping[str, Topic]) -> None:
        """Ends the receiver. A deleted topic's partitions count as lost, since nothing can be committed to them."""
        deleted = [name for name, old in self._topics.items() if name not in topics or topics[name].id != old.id]
        for name in deleted:
            self.group.warn(
                f"The topic {name!r} was deleted or replaced while the group {self.group.name!r} was reading it. Any "
                "messages that were not yet handled are gone, unless they were copied. A new topic of that name "
                "is read from its start, or from the commits that were copied with it."
            )
        await self.on_revoked([each for each in self._partitions if each[0] in deleted], lost=True)
        self._listener.ended()


def _is_event(record: Message) -> bool:
    return record.error() is not None
