"""Group commit: whatever is published while one commit is under way goes into the next."""

import asyncio
import sqlite3
import time
from collections import deque
from itertools import chain
from typing import Literal, NamedTuple
from zlib import crc32

import msgspec

from redrive.brokers.records import Route
from redrive.brokers.sqlite import topology
from redrive.brokers.sqlite.database import Database, as_json, is_locked
from redrive.brokers.sqlite.presence import NEW_MESSAGES, Neighbours
from redrive.brokers.sqlite.schema import Stored
from redrive.errors import PublishError, PublishRefused, PublishTimedOut, Unroutable

# These bound how long one commit holds the write lock.
_BATCH_BYTES = 2 * 2**20
_BATCH_COUNT = 10_000
_BATCHES_A_COMMIT = 100

_encode_into = msgspec.msgpack.Encoder().encode_into


class Forwarded(NamedTuple):
    """The target of a failed message. That of a published one is just its topic's name."""

    topic: str
    sender: int
    route: Route | Literal["audit"]


class _Batch:
    """Records for one target, which succeed or fail together."""

    def __init__(self, target: str | Forwarded, deadline: float) -> None:
        self.target = target
        self.topic = target if isinstance(target, str) else target.topic
        self.deadline = deadline
        self.records = bytearray()
        self.entries: list[tuple[int, int, int | None, float]] = []
        self.stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()


def failed(error: PublishError, future: asyncio.Future[None] | None = None) -> asyncio.Future[None]:
    future = future or asyncio.get_running_loop().create_future()
    if not future.done():
        future.set_exception(error)
        future.exception()  # Its callers may all have gone; asyncio need not log that.
    return future


class Publisher:
    def __init__(self, database: Database, neighbours: Neighbours, timeout: float, *, declare: bool) -> None:
        self._database = database
        self._neighbours = neighbours
        self._timeout = timeout
        self._find_topic = topology.ensure_topic if declare else topology.find_topic
        self._topics: dict[str, int] = {}
        self._filling: dict[str | Forwarded, _Batch] = {}
        self._waiting: deque[_Batch] = deque()
        self._writer: asyncio.Task[None] | None = None

    def append(self, target: str | Forwarded, record: Stored, due: float = 0.0) -> asyncio.Future[None]:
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
        return batch.stored

    async def close(self, patience: float) -> None:
        if self._writer:
            await asyncio.wait([self._writer], timeout=patience)
            self._writer.cancel()
        for batch in self._waiting:
            failed(PublishTimedOut("The broker was closed before the message was confirmed."), batch.stored)

    def _start_batch(self, target: str | Forwarded) -> _Batch:
        batch = self._filling[target] = _Batch(target, time.monotonic() + self._timeout)
        self._waiting.append(batch)
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        return batch

    async def _write_all(self) -> None:
        # After a commit fails, its batches go one at a time, so that only those at fault fail.
        singly = 0
        while self._waiting:
            batches = self._seal(1 if singly > 0 else _BATCHES_A_COMMIT)
            singly -= 1
            try:
                await self._database.persist(self._write, batches, deadline=batches[0].deadline)
            except Exception as error:
                if len(batches) > 1:
                    singly = len(batches)
                else:
                    self._give_up(batches[0], error)
                continue
            for batch in batches:
                self._waiting.popleft()
                if batch.topic not in self._topics:
                    failed(
                        Unroutable(f"The topic {batch.topic!r} does not exist, and we may not create it."), batch.stored
                    )
                elif not batch.stored.done():
                    batch.stored.set_result(None)

    def _seal(self, most: int) -> list[_Batch]:
        batches: list[_Batch] = []
        size = 0
        for batch in self._waiting:
            if size >= _BATCH_BYTES or len(batches) == most:
                break
            if self._filling.get(batch.target) is batch:
                del self._filling[batch.target]
            batches.append(batch)
            size += len(batch.records)
        return batches

    def _give_up(self, first: _Batch, error: Exception) -> None:
        """Fails the oldest batch, and any others whose time is up. The rest are tried again."""
        cause = self._database.explain(error) if isinstance(error, sqlite3.Error) else f"It cannot be stored: {error}."
        kind = PublishTimedOut if isinstance(error, sqlite3.Error) and is_locked(error) else PublishRefused
        now = time.monotonic()
        while self._waiting and (self._waiting[0] is first or self._waiting[0].deadline <= now):
            batch = self._waiting.popleft()
            if self._filling.get(batch.target) is batch:
                del self._filling[batch.target]
            failed(kind(f"The message was not published. {cause}"), batch.stored)

    def _write(self, connection: sqlite3.Connection, batches: list[_Batch]) -> None:
        rows = []
        for batch in batches:
            if topic := self._topics.get(batch.topic) or self._find_topic(connection, batch.topic):
                self._topics[batch.topic] = topic
                sender, route = (None, None) if isinstance(batch.target, str) else batch.target[1:]
                rows.append((topic, sender, route, time.time(), as_json(batch.entries), batch.records))
        if not rows:
            return
        # Read first: an error after the commit would have the batch written twice.
        (queues,) = connection.execute(
            "SELECT json_group_array(queue) FROM redrive_routes WHERE topic IN (SELECT value FROM json_each(?))",
            (as_json([row[0] for row in rows]),),
        ).fetchone()
        values = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(rows))
        connection.execute(f"INSERT INTO redrive_append VALUES {values}", list(chain.from_iterable(rows)))
        self._neighbours.signal_queues(msgspec.json.decode(queues), NEW_MESSAGES)
