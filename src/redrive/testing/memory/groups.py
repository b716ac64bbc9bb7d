"""A group's members, which of them owns each partition, and what it has committed there."""

from collections import Counter
from typing import Protocol

from redrive.brokers.records import Tries
from redrive.testing.memory.topics import Topic


class GroupMember(Protocol):
    """What a group needs from each of its members."""

    def group_changed(self) -> None:
        """Tells the member that the membership or a partition's owner has changed."""

    def messages_arrived(self) -> None:
        """Tells the member that there are new messages to fetch."""


class Progress:
    """One group's durable state in one partition."""

    def __init__(self, topic: Topic, partition: int, *, retry: bool) -> None:
        self.topic = topic
        self.partition = partition
        self.retry = retry
        self.log = topic.partitions[partition]
        self.owner: GroupMember | None = None
        self.lowest_unfinished = 0
        self.finished_beyond: set[int] = set()
        self.tries: dict[int, Tries] = {}
        self.unclean_ends: Counter[int] = Counter()
        self.lot: dict[bytes, bytes] = {}

    @property
    def backlog(self) -> int:
        """The number of messages that have not been committed."""
        return len(self.log) - self.lowest_unfinished - len(self.finished_beyond)

    def is_finished(self, position: int) -> bool:
        """Whether the message at this position has been committed."""
        return position < self.lowest_unfinished or position in self.finished_beyond

    def finish(self, position: int) -> None:
        """Commits the message at this position."""
        if not self.is_finished(position):
            self.finished_beyond.add(position)
        while self.lowest_unfinished in self.finished_beyond:
            self.finished_beyond.remove(self.lowest_unfinished)
            self.lowest_unfinished += 1


class Group:
    """A consumer group. A partition moves only when its owner has released it, or the owner's session has expired."""

    def __init__(self) -> None:
        self.members: list[GroupMember] = []
        self.progress: list[Progress] = []
        self.topics: dict[Topic, int] = {}

    @property
    def backlog(self) -> int:
        """The number of messages that have not been committed, in all its partitions."""
        return sum(progress.backlog for progress in self.progress)

    def read(self, topic: Topic, *, retry: bool) -> None:
        """Subscribes the group to those of the topic's partitions that it does not yet read."""
        numbers = range(self.topics.get(topic, 0), len(topic.partitions))
        self.progress += [Progress(topic, number, retry=retry) for number in numbers]
        self.topics[topic] = len(topic.partitions)
        if numbers:
            self._announce()

    def assignment_of(self, member: GroupMember) -> list[Progress]:
        """Returns the partitions that the member should own."""
        return self.progress[self.members.index(member) :: len(self.members)] if member in self.members else []

    def join(self, member: GroupMember) -> None:
        """Adds a member, and starts a rebalance."""
        self.members.append(member)
        self._announce()

    def leave(self, member: GroupMember) -> None:
        """Removes a member, and starts a rebalance."""
        if member in self.members:
            self.members.remove(member)
        self._announce()

    def release(self, partitions: list[Progress]) -> None:
        """Frees partitions for their next owners."""
        for progress in partitions:
            progress.owner = None
        self._announce()

    def _announce(self) -> None:
        for member in self.members:
            member.group_changed()
