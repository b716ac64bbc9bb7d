"""Publishes with group commit: whatever is sent while one commit is under way goes into the next."""

import asyncio
from collections import deque
from itertools import count
from typing import NamedTuple
from zlib import crc32

import msgspec

from redrive.brokers.shared.confirmations import failed
from redrive.brokers.sql import topology
from redrive.brokers.sql.database import Database, DiskFull
from redrive.brokers.sql.format import NO_SENDER, StoredMessage
from redrive.brokers.sql.operations import Append
from redrive.brokers.sql.pruning import prune_forever
from redrive.errors import BrokerUnreachable, PublishError, PublishRefused, PublishTimedOut, Unroutable

# These bound how long one commit holds its locks.
_BATCH_BYTES = 2 * 2**20
_BATCH_COUNT = 10_000
_BATCHES_A_COMMIT = 100
_CLOSE_TIMEOUT = 10.0

_encode_into = msgspec.msgpack.Encoder().encode_into


class Target(NamedTuple):
    """Where a failed message's copy or a log's entry goes. A published message's target is just its topic's name."""

    topic: str
    sender: int | None = None
    route: str | None = None


class _Batch:
    """Records for one target, which succeed or fail together."""

    def __init__(self, key: str | Target, number: int, deadline: float) -> None:
        self.key = key
        self.target = Target(key) if isinstance(key, str) else key
        self.number = number
        self.deadline = deadline
        self.is_unroutable = False
        self.records = bytearray()
        self.entries: list[tuple[int, int, int | None, float]] = []
        self.confirmation: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class Publisher:
    """Appends records to topics in the order in which they were given, and prunes old ones."""

    def __init__(self, database: Database) -> None:
        self.is_open = False
        self._database = database
        self._numbers = count(1)
        self._topics: dict[str, int] = {}
        self._filling: dict[str | Target, _Batch] = {}
        self._waiting: deque[_Batch] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._pruner: asyncio.Task[None] | None = None

    def append(self, target: str | Target, record: StoredMessage, due: float = 0.0) -> asyncio.Future[None]:
        """Queues the record. The future ends when it is durable."""
        if not self.is_open:
            return failed(PublishError("The broker is not open."))
        batch = self._filling.get(target) or self._start_batch(target)
        records = batch.records
        start = len(records)
        try:
            _encode_into(record, records, -1)
        except UnicodeEncodeError:
            del records[start:]
            return failed(PublishError("A header's name is not valid Unicode."))
        end = len(records)
        batch.entries.append((start, end - start, None if record.key is None else crc32(record.key), due))
        if end >= _BATCH_BYTES or len(batch.entries) >= _BATCH_COUNT:
            del self._filling[target]
        return batch.confirmation

    def start_pruning(self) -> None:
        """Starts to prune. Only publishing and consuming call it, so that a command that only looks deletes nothing."""
        self._pruner = self._pruner or asyncio.create_task(prune_forever(self._database))

    async def close(self) -> None:
        """Waits a bounded time for what is queued, and fails the rest."""
        self.is_open = False
        if self._pruner:
            self._pruner.cancel()
            self._pruner = None
        if self._writer:
            # A heartbeat that is stuck in an outage is not worth waiting for.
            if any(batch.target.route != "heartbeats" for batch in self._waiting):
                await asyncio.wait([self._writer], timeout=_CLOSE_TIMEOUT)
            self._writer.cancel()
        while self._waiting:
            self._fail_oldest(PublishTimedOut("The broker was closed before the message was confirmed."))

    def _start_batch(self, target: str | Target) -> _Batch:
        deadline = self._database.clock.now() + self._database.options.publish_timeout
        batch = self._filling[target] = _Batch(target, next(self._numbers), deadline)
        self._waiting.append(batch)
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
            self.start_pruning()
        return batch

    async def _write_all(self) -> None:
        # After a commit fails, its batches go one at a time, so that only those at fault fail.
        singly = 0
        while self._waiting:
            batches = self._next_commit(1 if singly > 0 else _BATCHES_A_COMMIT)
            singly -= 1
            try:
                written = await self._database.retrying(self._write, batches, deadline=batches[0].deadline)
            except Exception as error:
                if len(batches) > 1:
                    singly = len(batches)
                else:
                    self._give_up(error)
                continue
            for batch in batches:
                if batch.number not in written:
                    topic = batch.target.topic
                    self._fail_oldest(Unroutable(f"The topic {topic!r} does not exist, and we may not create it."))
                elif not self._waiting.popleft().confirmation.done():
                    batch.confirmation.set_result(None)

    def _next_commit(self, most: int) -> list[_Batch]:
        batches: list[_Batch] = []
        size = 0
        for batch in self._waiting:
            if size >= _BATCH_BYTES or len(batches) == most:
                break
            self._stop_filling(batch)
            batches.append(batch)
            size += len(batch.records)
        return batches

    async def _write(self, batches: list[_Batch]) -> set[int]:
        """Commits the batches whose topics exist, and returns their numbers."""
        appends = []
        for batch in batches:
            # A later batch may have been committed without it, and the database would take it for a repeat.
            if batch.is_unroutable:
                continue
            name, sender, route = batch.target
            # A log is redrive's own, so it is created even where topics may not be.
            may_create = self._database.settings.declare or sender == NO_SENDER
            find = topology.ensure_topic if may_create else topology.find_topic
            if topic := self._topics.get(name) or await find(self._database, name):
                self._topics[name] = topic
                appends.append(Append(batch.number, topic, sender, route, batch.entries, batch.records))
            else:
                batch.is_unroutable = True
        if appends:
            await self._database.append(appends)
        return {append.number for append in appends}

    def _give_up(self, error: Exception) -> None:
        """Fails the oldest batch, and any others whose time is up. The rest are tried again."""
        timed_out = isinstance(error, BrokerUnreachable) and not isinstance(error, DiskFull)
        kind, outcome = (PublishTimedOut, "confirmed") if timed_out else (PublishRefused, "published")
        first, now = self._waiting[0], self._database.clock.now()
        while self._waiting and (self._waiting[0] is first or self._waiting[0].deadline <= now):
            self._fail_oldest(kind(f"The message was not {outcome}. {error}"))

    def _fail_oldest(self, error: PublishError) -> None:
        self._stop_filling(batch := self._waiting.popleft())
        failed(error, batch.confirmation)

    def _stop_filling(self, batch: _Batch) -> None:
        if self._filling.get(batch.key) is batch:
            del self._filling[batch.key]
