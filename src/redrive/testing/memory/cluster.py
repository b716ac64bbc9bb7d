"""The in-memory broker's state, which outlives the connections to it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Literal

from msgspec.structs import replace

from redrive.brokers.records import Letter, LetterKind
from redrive.brokers.shared import audit
from redrive.brokers.shared.confirmations import failed
from redrive.brokers.shared.parking.formats import hold_id
from redrive.brokers.shared.parking.lane import restore_lanes
from redrive.brokers.shared.parking.summary import ParkingSummary
from redrive.brokers.subscription import Subscription, name_of
from redrive.clock import Clock
from redrive.errors import PublishRefused, PublishTimedOut, TooLarge
from redrive.message import Headers
from redrive.testing.faults import Fault
from redrive.testing.memory.groups import Group
from redrive.testing.memory.topics import Published, Topic
from redrive.values import whole_number

UNREACHABLE = "The in-memory broker does not answer"
FaultKind = Literal["refuse", "lose confirm", "fail commit"]


class Cluster:
    """The topics, groups and faults of the in-memory broker. It belongs to one event loop."""

    def __init__(self, *, partitions: int = 4, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self.partitions = whole_number(partitions, "partitions", least=1)
        self.max_message_bytes = 2**20
        # These are in seconds: how long a publish or a commit takes, how long settlements wait to be committed, how
        # long a publisher waits for a confirmation, and how long a dead member keeps its partitions.
        self.latency: Callable[[], float] = lambda: 0.0
        self.commit_interval = 0.05
        self.confirm_timeout = 30.0
        self.session_timeout = 1.0
        self.topics: dict[str, Topic] = {}
        # It wakes those who are waiting, and is cleared at once.
        self.topic_added = asyncio.Event()
        self.groups: dict[tuple[str, str], Group] = {}
        self.unconfirmed: deque[tuple[str, Published, asyncio.Future[None]]] = deque()
        self._outages: list[Fault] = []
        self._faults: list[tuple[FaultKind, str | None, Fault]] = []
        self.removed_letters: set[str] = set()
        self.leases: set[str] = set()

    # Faults.

    def inject(self, fault_kind: FaultKind, destination: str | None, fault: Fault) -> Fault:
        """Adds a fault of this kind, at one destination or at all."""
        self._faults.append((fault_kind, destination, fault))
        return fault

    def strikes(self, fault_kind: FaultKind, destination: str | None = None) -> bool:
        """Whether a fault of this kind applies now. If so, that is counted."""
        return any(kind == fault_kind and name in (None, destination) and f.strike() for kind, name, f in self._faults)

    def go_down(self, fault: Fault) -> Fault:
        """Makes the broker unreachable while the fault lasts."""
        self._outages.append(fault)
        return fault

    @property
    def down(self) -> bool:
        """Whether the broker is unreachable now."""
        return any(fault.active for fault in self._outages)

    # Topics and groups.

    def topic(self, name: str, partitions: int | None = None) -> Topic:
        """Returns the topic, which is created on first use."""
        if name not in self.topics:
            self.topic_added.set()
            self.topic_added.clear()
            self.topics[name] = Topic(name, partitions or self.partitions)
        return self.topics[name]

    def group(self, subscription: Subscription) -> Group:
        """Returns the subscription's group, creating the topics that it needs. An earlier policy's delays are kept."""
        group = self.groups.setdefault((subscription.name, subscription.group), Group())
        group.read(self.topic(subscription.name), retry=False)
        retries = self.topic(name_of(subscription.destination("retry")), 1)
        for delay in (0.0, *subscription.delays):
            retries.add_delay(delay)
        group.read(retries, retry=True)
        return group

    def store(self, destination: str, message: Published) -> None:
        """Appends a message to a topic at once, and wakes its readers."""
        topic = self.topic(destination)
        topic.append(replace(message, at=round(self.clock.now(), 3)))
        topic.wake_readers()
        for group in self.groups.values():
            for member in group.members if topic in group.topics else ():
                member.messages_arrived()

    def send(self, destination: str, message: Published) -> asyncio.Future[None]:
        """Stores the message after those sent before it, unless a fault strikes."""
        self.attach()
        confirmation = self._loop.create_future()
        self.unconfirmed.append((destination, message, confirmation))
        if len(self.unconfirmed) == 1:
            self.later(self.latency(), self._receive)
        return confirmation

    def later(self, delay: float, action: Callable[[], object]) -> None:
        """Sets a timer of the server's own, which fires even if the client that caused it is dead."""
        self._loop.call_later(delay, action, context=Context())

    def attach(self) -> None:
        """Binds the broker to the running event loop."""
        self._loop = asyncio.get_running_loop()

    def _receive(self) -> None:
        while self.unconfirmed:
            destination, message, confirmation = self.unconfirmed.popleft()
            if not self.down and message.size > self.max_message_bytes:
                failed(TooLarge(f"{message.size} bytes is over the limit of {self.max_message_bytes}"), confirmation)
            else:
                apply_write(self, destination, partial(self.store, destination, message), confirmation)

    # Dead letters.

    def letters(self, subscription: Subscription) -> list[Letter]:
        """Returns the consumer's dead letters that have not been removed."""
        kinds: tuple[LetterKind, ...] = ("invalid", "error")
        # Both kinds may share one destination.
        topics = {name_of(subscription.destination(kind)): kind for kind in kinds}
        return [
            Letter(f"{name}@{n}", kind, each.key, each.body, each.headers.items(), each.failure, origin, origin.id)
            for name, kind in topics.items()
            for n, each in enumerate(self.topic(name).messages)
            if each.failure and (origin := each.origin) and each.sender == subscription.consumer
            if f"{name}@{n}" not in self.removed_letters
        ]

    def message_of(self, letter: Letter) -> Published:
        """Returns the stored message that is this dead letter."""
        name, _, number = letter.id.rpartition("@")
        return self.topics[name].messages[int(number)]

    def parking(self, subscription: Subscription) -> ParkingSummary:
        """What the consumer has parked."""
        lots = [progress.lot for progress in self.group(subscription).progress if progress.lot]
        entries = (entry.body or b"" for entry in self.topic(subscription.audit).messages) if lots else ()
        summary = ParkingSummary()
        for lot in lots:
            summary.add(restore_lanes(lot)[0].values())
        summary.free(audit.releases(enumerate(entries, 1)))
        return summary

    def free_key(self, subscription: Subscription, letter: Letter) -> None:
        """Lets the messages that are parked behind the letter run."""
        release = audit.Release([hold_id(letter.message_id, letter.key)], self.clock.wall())
        self.store(subscription.audit, Published(None, audit.encode(release), Headers(())))

    def replay(self, subscription: Subscription, letter: Letter) -> None:
        """Moves a dead letter to its consumer's retry topic."""
        copy = replace(self.message_of(letter), failure=None, replayed=True, sender=None)
        self.store(name_of(subscription.destination("retry")), copy)
        self.removed_letters.add(letter.id)


def apply_write(
    cluster: Cluster, destination: str, apply: Callable[[], object], confirmation: asyncio.Future[None]
) -> None:
    """Applies a write that has reached the broker and confirms it, unless a fault strikes."""

    def time_out() -> None:
        failed(PublishTimedOut(f"{destination} did not confirm within {cluster.confirm_timeout:g} s"), confirmation)

    if cluster.down:
        cluster.later(cluster.confirm_timeout, time_out)
    elif cluster.strikes("refuse", destination):
        failed(PublishRefused(f"{destination} refused the message"), confirmation)
    else:
        apply()
        if cluster.strikes("lose confirm", destination):
            cluster.later(cluster.confirm_timeout, time_out)
        else:
            confirmation.set_result(None)
