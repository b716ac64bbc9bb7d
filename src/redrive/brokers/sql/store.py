"""redrive's own records, in topics of the database. It needs no subscription, so it can serve another broker."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from redrive.brokers.port import Entry, Lease, Log, Store
from redrive.brokers.shared.leases import POLL_INTERVAL
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import NO_SENDER, TOPIC_SPAN, StoredMessage, decode_message
from redrive.brokers.sql.publisher import Publisher, Target
from redrive.brokers.sql.reading import offsets_of, read_topic
from redrive.brokers.sql.topology import ensure_topic, find_topic
from redrive.errors import ConfigError

# Every process follows its app's control log for as long as it runs.
_CONTROL_POLL_INTERVAL = 0.4


class SqlStore(Store):
    """Each log is a topic, which is created on first use. Old journal entries and heartbeats are pruned."""

    def __init__(self, database: Database, publisher: Publisher) -> None:
        self._database = database
        self._publisher = publisher

    async def ensure(self, log: Log, *, create: bool) -> None:
        if not await (ensure_topic if create else find_topic)(self._database, log.name):
            raise ConfigError(f"The topic {log.name!r} does not exist.")

    def append(self, log: Log, data: bytes) -> asyncio.Future[None]:
        record = StoredMessage(None, data, (), self._database.clock.wall())
        return self._publisher.append(Target(log.name, NO_SENDER, log.kind), record)

    async def read(
        self, log: Log, *, after: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Sequence[Entry]]:
        while True:
            topic, offsets = await offsets_of(self._database, log.name)
            if last is not None:
                after, last = max(after, len(offsets) - last), None
            async with aclosing(read_topic(self._database, topic, offsets[after:], NO_SENDER)) as batches:
                async for rows in batches:
                    yield [Entry(row % TOPIC_SPAN, decode_message(record).body or b"") for row, _, record in rows]
            if not follow:
                return
            after = max(after, len(offsets))
            await asyncio.sleep(_CONTROL_POLL_INTERVAL if log.kind == "control" else POLL_INTERVAL)

    async def lease(self, log: Log) -> Lease | None:
        await ensure_topic(self._database, log.name)
        return await self._database.lease(log)
