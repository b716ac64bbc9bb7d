"""redrive's own records, in topics of one partition. A record's key says whether it is an entry or something else."""

import asyncio
import math
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.creation import describe
from redrive.brokers.kafka.lease import LEASE_KEY, KafkaLease, claim
from redrive.brokers.kafka.names import NAME_RULE, is_topic_name
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.scan import Scanned, scan
from redrive.brokers.kafka.topology import LOG_SETTINGS, Topology
from redrive.brokers.port import Entry, Lease, Log, Resource, Store
from redrive.brokers.records import Record
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable, ConfigError

_ENTRY_PREFIX = b"entry:"
_CLAIM_TIMEOUT = 120.0
_MISSING_LOG_INTERVAL = 0.5


class KafkaStore(Store):
    """The store on the cluster itself. `publish` takes a topic, a record and a partition number."""

    def __init__(
        self,
        cluster: Cluster,
        topology: Topology,
        options: Options,
        publish: Callable[[str, Record, int], asyncio.Future[None]],
        clock: Clock,
    ) -> None:
        # One that is stuck in an outage must not hold up a shutdown.
        self.unconfirmed_heartbeats: set[asyncio.Future[None]] = set()
        self._cluster = cluster
        self._topology = topology
        self._options = options
        self._publish = publish
        self._clock = clock

    def plan(self, log: Log) -> list[Resource]:
        return [Resource("topic", log.name, log.kind, {"partitions": 1, **LOG_SETTINGS[log.kind]})]

    async def ensure(self, log: Log, *, create: bool) -> None:
        if not is_topic_name(log.name):
            raise ConfigError(f"{log.name!r} cannot be a topic: {NAME_RULE}.")
        if create:
            await self.create(log)
        if not (topic := (await describe(self._cluster, [log.name])).get(log.name)):
            raise ConfigError(f"The topic {log.name!r} does not exist, or this user may not see it.")
        # A refused write can break the producer, which the app's own messages share.
        if log.kind == "heartbeats" and topic.allowed and "WRITE" not in topic.allowed:
            raise ConfigError(f"Kafka does not allow this user to write to {log.name!r}. Grant it Write on that topic.")

    def append(self, log: Log, data: bytes) -> asyncio.Future[None]:
        # Compaction keeps one record for each key.
        written = self.put(log, _ENTRY_PREFIX + secrets.token_hex(8).encode(), data)
        if log.kind == "heartbeats":
            self.unconfirmed_heartbeats.add(written)
            written.add_done_callback(self.unconfirmed_heartbeats.discard)
        return written

    async def read(
        self, log: Log, *, after: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Sequence[Entry]]:
        async with aclosing(self.records(log, start=after, last=last, follow=follow)) as batches:
            async for batch in batches:
                if entries := [
                    Entry(offset + 1, record.value() or b"")
                    for _, offset, record in batch
                    if (record.key() or b"").startswith(_ENTRY_PREFIX)
                ]:
                    yield entries

    async def lease(self, log: Log) -> Lease | None:
        await self.create(log)
        offsets, write = await self._offsets(log) or range(0), partial(self.put, log, LEASE_KEY)
        try:
            async with aclosing(self._scan(log, offsets.start, math.inf)) as tail, asyncio.timeout(_CLAIM_TIMEOUT):
                claimed_at = await claim(tail, offsets, write, self._clock)
        except TimeoutError:
            raise BrokerUnreachable(f"Kafka stopped answering while {log.name!r} was read.") from None
        return None if claimed_at is None else KafkaLease(write, claimed_at, self._clock)

    async def create(self, log: Log) -> None:
        """Creates the log's topic, unless it exists."""
        await self._topology.create_log(log)

    def put(self, log: Log, key: bytes, value: bytes) -> asyncio.Future[None]:
        """Writes a record with any key to the log's topic."""
        self._topology.plan_log(log)
        return self._publish(log.name, Record(value, key), 0)

    async def records(
        self, log: Log, *, start: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[Scanned]]:
        """The records of the log's topic from the offset `start`, whatever their keys."""
        while (offsets := await self._offsets(log)) is None:
            if not follow:
                return
            await asyncio.sleep(_MISSING_LOG_INTERVAL)
        if last is not None:
            start = max(start, offsets.stop - last)
        end = math.inf if follow else offsets.stop
        async with aclosing(self._scan(log, max(start, offsets.start), end)) as batches:
            async for batch in batches:
                yield batch

    async def _offsets(self, log: Log) -> range | None:
        """The offsets that the log's topic holds, or `None` if it does not exist."""
        if not await self._cluster.topics([log.name], must_see=True):
            return None
        partition = (log.name, 0)
        starts, ends = await self._cluster.starts([partition]), await self._cluster.ends([partition])
        return range(starts[partition], ends[partition])

    def _scan(self, log: Log, start: int, end: float) -> AsyncGenerator[list[Scanned]]:
        group = log.owner.removeprefix(f"{log.source}.")
        return scan(self._options, group, {(log.name, 0): (start, end)})
