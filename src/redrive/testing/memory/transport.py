"""One client's connection to the in-memory broker. It is the shortest example of an adapter."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence

from msgspec.structs import replace

from redrive.brokers.port import Capabilities, Findings, Lag, Listener, Receiver, Resource, Transport, TransportSettings
from redrive.brokers.records import Delivery, FailureRecord, Letter, LetterContent, RawLetter, Record
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.errors import BrokerUnreachable
from redrive.message import Headers
from redrive.testing.faults import Fault
from redrive.testing.memory.cluster import UNREACHABLE, Cluster
from redrive.testing.memory.receiver import MemoryReceiver
from redrive.testing.memory.store import MemoryStore
from redrive.testing.memory.topics import Published

_BATCH = 1000


class MemoryTransport(Transport):
    """The adapter for the in-memory broker. Topics exist as soon as they are named."""

    name = "memory"
    capabilities = Capabilities(spans_processes=False, amqp_envelope=True, patterns=True)

    def __init__(self, settings: TransportSettings) -> None:
        self._cluster: Cluster = settings.options["cluster"]
        self.store = MemoryStore(self._cluster)
        self._health = settings.health
        self._receivers: list[MemoryReceiver] = []
        self._cuts: list[Fault] = []

    def cut_off(self, fault: Fault) -> None:
        """Puts its receivers out of their groups, and refuses new ones while the fault lasts."""
        self._cuts.append(fault)
        receivers, self._receivers = self._receivers, []
        for receiver in receivers:
            receiver.cut_off()

    async def open(self) -> None:
        self._cluster.attach()
        if self._cluster.down:
            raise BrokerUnreachable(UNREACHABLE)

    async def close(self) -> None:
        if sent := [confirmation for _, _, confirmation in self._cluster.unconfirmed]:
            await asyncio.wait(sent, timeout=self._cluster.confirm_timeout)

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        purposes = {found.name: "source" for found in subscriptions}
        for found in subscriptions:
            purposes |= {name_of(found.destination(kind)): kind for kind in ("retry", "invalid", "error")}
        return [Resource("topic", name, purpose, {}) for name, purpose in purposes.items()]

    async def ensure(self, subscriptions: Sequence[Subscription], *, create: bool) -> Findings:
        for subscription in subscriptions if create else ():
            self._cluster.group(subscription)
        return Findings()

    async def lag(self, subscription: Subscription, *, ages: bool) -> Lag:
        self._require_connection()
        return Lag(self._cluster.group(subscription).backlog)

    async def has_consumer(self, subscription: Subscription) -> bool:
        return bool(self._cluster.group(subscription).members)

    async def list_topics(self) -> Collection[str]:
        self._require_connection()
        return frozenset(self._cluster.topics)

    async def until_topics_change(self, known: Collection[str]) -> None:
        if self._cluster.topics.keys() <= set(known):
            await self._cluster.topic_added.wait()

    def send(self, destination: Address, record: Record) -> asyncio.Future[None]:
        message = Published.of(record, destination, self._cluster.clock.wall())
        return self._cluster.send(name_of(destination), message)

    def forward(
        self,
        subscription: Subscription,
        message: Delivery | RawLetter,
        record: FailureRecord,
        body: bytes | None = None,
    ) -> asyncio.Future[None]:
        original: Delivery | Letter = message if isinstance(message, Delivery) else message.raw
        copy = replace(
            message.raw if isinstance(message, Delivery) else self._cluster.message_of(message.raw),
            body=original.body if body is None else body,
            headers=Headers(original.headers),
            failure=record.failure,
            origin=record.origin or original.origin,
            replayed=record.replayed,
            sender=record.consumer,
        )
        return self._cluster.send(name_of(subscription.destination(record.route or "retry")), copy)

    async def receive(
        self, subscription: Subscription, listener: Listener, *, retries: bool, previous: Receiver | None
    ) -> Receiver | None:
        if retries:
            return None
        if previous:
            self._require_connection()
        self._receivers.append(receiver := MemoryReceiver(self._cluster, subscription, listener, self._health))
        if self._is_cut_off():
            receiver.cut_off()
        return receiver

    async def scan(
        self, subscription: Subscription, ids: Collection[str] | None
    ) -> AsyncGenerator[Sequence[RawLetter]]:
        letters = self._cluster.letters(subscription)
        for start in range(0, len(letters), _BATCH):
            yield [RawLetter(letter.id, letter.kind, letter) for letter in letters[start : start + _BATCH]]

    async def read_lots(
        self, subscription: Subscription, wanted: Collection[bytes] = ()
    ) -> AsyncGenerator[Mapping[bytes, bytes]]:
        for lot in [dict(progress.lot) for progress in self._cluster.group(subscription).progress]:
            yield lot

    def read(self, subscription: Subscription, letter: RawLetter) -> LetterContent:
        found: Letter = letter.raw
        record = FailureRecord(found.kind, found.failure, found.origin)
        return LetterContent(Record(found.body, found.key, found.headers), record)

    async def delete(self, subscription: Subscription, letters: Sequence[RawLetter]) -> None:
        self._cluster.removed_letters.update(letter.id for letter in letters)

    def _require_connection(self) -> None:
        if self._is_cut_off():
            raise BrokerUnreachable(UNREACHABLE)

    def _is_cut_off(self) -> bool:
        return self._cluster.down or any(fault.active for fault in self._cuts)
