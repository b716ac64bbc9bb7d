"""Opens the parking lots of the source partitions that a receiver takes on, and reads their records back."""

from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Message

from redrive.brokers.kafka.cluster import Cluster, no_leader, offline_partitions, spell
from redrive.brokers.kafka.fetched import PartitionId, offset_of
from redrive.brokers.kafka.names import has_parked_topic, is_topic_name
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.parking.index import Index, read_index
from redrive.brokers.kafka.parking.lot import KafkaLot
from redrive.brokers.kafka.parking.reader import RecordReader
from redrive.brokers.kafka.parking.topic import WITHOUT_PARKING, parked_topic, too_few_partitions
from redrive.brokers.kafka.publisher import Append
from redrive.brokers.kafka.topology import Topology
from redrive.brokers.shared.parking.reading import few_at_a_time
from redrive.brokers.subscription import Subscription
from redrive.errors import BrokerUnreachable, ConfigError


@dataclass(slots=True)
class Opened:
    """The source partitions that may start, each with its lot if it has one, and why any others must wait."""

    lots: dict[PartitionId, KafkaLot | None] = field(default_factory=dict)
    obstacle: str = ""


class Lots:
    """One receiver's access to its consumer's parked topic."""

    def __init__(
        self,
        cluster: Cluster,
        topology: Topology,
        options: Options,
        subscription: Subscription,
        append: Append,
        warn: Callable[[str], None],
    ) -> None:
        self._cluster = cluster
        self._topology = topology
        self._options = options
        self._subscription = subscription
        self._append = append
        self._warn = warn
        self._name = parked_topic(subscription)
        self._reader = RecordReader(options, subscription.group)

    async def open(self, sources: Collection[PartitionId]) -> Opened:
        """Call it after their commits were read, so that the lots hold every message that those commits pass over."""
        if not is_topic_name(self._name) or not any(name == self._subscription.name for name, _ in sources):
            return Opened(dict.fromkeys(sources))
        topic = await self._describe_or_repair(max(number for _, number in sources) + 1)
        places, opened = self._locate(sources, topic)
        rights = {operation.name for operation in (topic and topic.authorized_operations) or ()}
        try:
            if not self._subscription.parks and rights and not rights >= {"READ", "WRITE"}:
                opened.lots |= dict.fromkeys(places)
                await self._warn_if_stranded(list(places.values()), may_read="READ" in rights)
            else:
                opened.lots |= await self._load(places, topic)
        except ConfigError as error:
            opened.obstacle = str(error)
        return opened

    async def close(self) -> None:
        """Ends the client that reads records back."""
        await self._reader.close()

    async def _describe(self) -> Any:
        return (await self._cluster.descriptions([self._name], with_rights=True)).get(self._name)

    async def _describe_or_repair(self, partitions: int) -> Any:
        """Describes the parked topic, after trying to create or extend it if it has fewer partitions than that."""
        topic = await self._describe()
        is_short = topic is None or len(topic.partitions) < partitions
        if is_short and has_parked_topic(self._subscription) and await self._topology.repair(self._subscription):
            return await self._describe()
        return topic

    def _locate(self, sources: Collection[PartitionId], topic: Any) -> tuple[dict[PartitionId, PartitionId], Opened]:
        """Returns the parked partition of each source that has one online, and what becomes of the other sources."""
        count, offline = (len(topic.partitions), offline_partitions(topic)) if topic else (0, frozenset())
        places = {each: (self._name, each[1]) for each in sources if each[1] < count}
        without = [each for each in sources if each not in places]
        opened = Opened({} if self._subscription.parks else dict.fromkeys(without))
        if self._subscription.parks and without:
            missing = f"The parked topic {self._name!r} does not exist, or this user may not see it. Create it."
            needed = max(number for _, number in without) + 1
            opened.obstacle = f"{too_few_partitions(self._name, count, needed) if topic else missing} {WITHOUT_PARKING}"
        elif waiting := offline.intersection(places.values()):
            opened.obstacle = f"{no_leader(waiting)}."
        return {each: place for each, place in places.items() if place not in offline}, opened

    async def _load(self, places: dict[PartitionId, PartitionId], topic: Any) -> dict[PartitionId, KafkaLot | None]:
        """Reads each source's lot. A consumer with no order gets only those that an earlier order has left filled."""
        indexes = await self._index(list(places.values()))
        return {
            each: KafkaLot(place, str(topic.topic_id).encode(), indexes[place], self._append, self._fetch)
            if has_parked_topic(self._subscription) or indexes[place].records
            else None
            for each, place in places.items()
        }

    async def _warn_if_stranded(self, partitions: list[PartitionId], *, may_read: bool) -> None:
        """Warns of messages that this user cannot take out. Only reading can tell them from fences and tombstones."""
        if may_read:
            holds_any = any(index.records for index in (await self._index(partitions)).values())
        else:
            holds_any = any((await self._cluster.ends(partitions)).values())
        if holds_any:
            self._warn(
                f"This user may not read and write {self._name!r}, so any messages that are parked there stay parked, "
                "and newer ones of their keys run first. Grant it Read and Write on that topic, and restart."
            )

    async def _index(self, partitions: list[PartitionId]) -> dict[PartitionId, Index[int]]:
        return await read_index(self._cluster, self._options, self._subscription.group, partitions, offset_of)

    async def _fetch(
        self, partition: PartitionId, keys: Sequence[bytes], offsets: dict[bytes, int]
    ) -> dict[bytes, bytes | None]:
        values = await self._read(partition, keys, offsets)
        if missed := [key for key in keys if key not in values]:
            # A record that was written twice is compacted to its later copy, so a miss does not prove a deletion.
            index = (await self._index([partition]))[partition].records
            moved = {key: index[key] for key in missed if key in index}
            offsets |= moved
            values |= await self._read(partition, moved, moved)
            if any(key not in values for key in moved):
                raise BrokerUnreachable(f"The records of {self._name!r} changed while they were read")
            if len(moved) < len(missed):
                self._warn(
                    f"Some parked messages are no longer in {spell([partition])}. Either an earlier owner of the "
                    "partition has finished them, or the topic was deleted and they are lost."
                )
        return values

    async def _read(
        self, partition: PartitionId, keys: Collection[bytes], offsets: dict[bytes, int]
    ) -> dict[bytes, bytes | None]:
        records = await self._reader.read(partition, [offsets[key] for key in keys if offsets.get(key, -1) >= 0])
        return {record.key() or b"": record.value() for record in records}


async def read_lots(
    cluster: Cluster, options: Options, subscription: Subscription, wanted: Collection[bytes]
) -> AsyncGenerator[Mapping[bytes, bytes]]:
    """As `Transport.read_lots`."""
    name, keys = parked_topic(subscription), set(wanted)
    found = await cluster.topics([name], must_see=subscription.parks) if is_topic_name(name) else {}
    if (topic := found.get(name)) is None:
        return

    def keep(record: Message) -> bytes:
        return (record.key() in keys and record.value()) or b""

    async def read(partitions: Sequence[PartitionId]) -> list[dict[bytes, bytes]]:
        indexes = await read_index(cluster, options, subscription.group, partitions, keep)
        return [index.records for index in indexes.values()]

    async for lot in few_at_a_time(list(topic.partitions), read):
        yield lot
